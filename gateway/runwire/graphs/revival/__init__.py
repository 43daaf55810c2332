"""Turning stored values back into objects, without letting them choose code to run."""
