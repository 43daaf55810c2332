import logging

import pytest
import structlog

from runwire import logs


@pytest.fixture
def log_to():
    """A function that sets up Runwire's log on a stream, for the length of one test."""
    root = logging.getLogger()
    level, handlers = root.level, root.handlers[:]
    before = structlog.get_config() if structlog.is_configured() else None

    def configure(stream):
        logs.configure(stream)
        return stream

    yield configure
    root.setLevel(level)
    root.handlers[:] = handlers
    logging.captureWarnings(False)
    structlog.reset_defaults()
    if before:
        structlog.configure(**before)
