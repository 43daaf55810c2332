"""Copying a thread: its runs, its approvals and its checkpoints, each under a new id."""
