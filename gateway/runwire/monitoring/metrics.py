"""What `/metrics` reports. Every label has a small, fixed set of values."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
)

_QUICK = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_SLOW = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """One application's instruments, in a registry of its own."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.connections = Gauge(
            "runwire_connections", "Open connections.", ["transport"], registry=registry
        )
        self.runs = Gauge(
            "runwire_runs", "Unfinished runs, on all servers.", ["status"], registry=registry
        )
        self.runs_ended = Counter(
            "runwire_runs_ended", "Runs that this server ended.", ["status"], registry=registry
        )
        self.legs = Gauge("runwire_legs", "Legs executing on this server.", registry=registry)
        self.queue_depth = Gauge(
            "runwire_queue_depth", "Legs that wait for a server to claim them.", registry=registry
        )
        self.open_approvals = Gauge(
            "runwire_open_approvals", "Open approvals, on all servers.", registry=registry
        )
        self.fell_behind = Counter(
            "runwire_subscribers_fell_behind",
            "Times that a subscription left the live stream to catch up from the log.",
            registry=registry,
        )
        self.webhooks = Counter(
            "runwire_webhooks",
            "Webhooks that this server delivered or gave up, and its attempts that failed.",
            ["outcome"],
            registry=registry,
        )
        self.webhooks_queued = Gauge(
            "runwire_webhooks_queued", "Undelivered webhooks, on all servers.", registry=registry
        )
        self.first_token = Histogram(
            "runwire_first_token_seconds",
            "From a run's creation to its first token.",
            buckets=_SLOW,
            registry=registry,
        )
        self.commit = Histogram(
            "runwire_commit_seconds",
            "Time to commit one group of events.",
            buckets=_QUICK,
            registry=registry,
        )
        self.loop_lag = Histogram(
            "runwire_loop_lag_seconds",
            "How late the event loop runs a timer.",
            buckets=_QUICK,
            registry=registry,
        )
