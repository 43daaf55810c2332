"""OpenTelemetry traces. Only `spans.py` and `graph_spans.py` need the `otel` extra."""
