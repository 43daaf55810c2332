"""Each module's `measure` takes a `Stage`, checks what it was sent, and returns figures."""
