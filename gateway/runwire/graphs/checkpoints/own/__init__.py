"""Runwire's own checkpointer, which keeps its checkpoints in the database, beside the log."""
