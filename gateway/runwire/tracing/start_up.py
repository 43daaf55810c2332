"""Whether to trace, and with whose provider. OpenTelemetry is imported only once that is known."""

import atexit
import os
import sys

import structlog

from runwire.tracing.tracer import install

log = structlog.get_logger()

_DESTINATIONS = (
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_TRACES_EXPORTER",
    "OTEL_CONFIG_FILE",
)
# The specification's defaults. Python's SDK would export nothing, or choose gRPC.
_DEFAULTS = {"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}


def start_tracing() -> None:
    """Call it after the project's own start-up, since a process's provider can be set only once.

    A fault is a warning, because some platforms give these variables to every process.
    """
    if _word("OTEL_SDK_DISABLED") == "true":
        return
    if not (_has_provider() or (_is_asked_for() and _make_provider())):
        return
    from runwire.tracing.spans import SpanTracer

    install(SpanTracer())
    log.info("tracing_started")


def _word(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _is_asked_for() -> bool:
    return any(map(_word, _DESTINATIONS)) and _word("OTEL_TRACES_EXPORTER") != "none"


def _has_provider() -> bool:
    trace = sys.modules.get("opentelemetry.trace")
    return trace is not None and not isinstance(
        trace.get_tracer_provider(), trace.ProxyTracerProvider
    )


def _make_provider() -> bool:
    try:
        from opentelemetry import trace

        # Private by its name, but it is what the SDK tells its distributions to build on.
        from opentelemetry.sdk._configuration import _OTelSDKConfigurator
    except ImportError:
        log.warning(
            "tracing_unavailable",
            detail=f"{next(filter(_word, _DESTINATIONS))} is set, but no traces will be sent. "
            "Install Runwire with its `otel` extra, or set OTEL_SDK_DISABLED=true.",
        )
        return False
    os.environ.update({name: value for name, value in _DEFAULTS.items() if not _word(name)})
    try:
        _OTelSDKConfigurator().configure()  # type: ignore[no-untyped-call]
    except Exception as error:
        log.warning(
            "tracing_unavailable",
            detail=f"No traces will be sent: {error}. Check the OTEL_ variables, and that Runwire "
            "is installed with its `otel` extra.",
        )
        return False
    # `Tracer.flush` takes the place of this hook, which would wait long for a dead collector.
    if shutdown := getattr(trace.get_tracer_provider(), "shutdown", None):
        atexit.unregister(shutdown)
    return True
