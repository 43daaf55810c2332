"""What Runwire costs, beside the bare graph and `langgraph dev`. See docs/performance.md."""
