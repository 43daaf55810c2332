"""The one error for a server that cannot start."""


class StartupError(Exception):
    """Something that the operator must put right. The message names the cause and the remedy."""
