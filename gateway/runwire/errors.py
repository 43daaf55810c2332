"""The one error for a server that cannot start."""


class StartupError(Exception):
    """Something that the operator must put right. The message names the cause and the remedy."""


def missing_extra(extra: str, cause: ImportError, needed_by: str = "That URL") -> StartupError:
    return StartupError(
        f"{needed_by} needs Runwire's {extra!r} extra ({cause}). Install it with "
        f"`pip install '.[{extra}]'` in a clone of Runwire, or with "
        f"`pip install 'runwire[{extra}] @ git+<URL of the repository>'`."
    )
