"""`runwire import`. What it needs of LangGraph is in `graphs/importing/`."""
