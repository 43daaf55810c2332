"""Moving threads out of LangGraph's stock checkpointer, where earlier releases kept them."""
