"""Erasing a part of a thread that stays in use: its old checkpoints, or one of its runs."""
