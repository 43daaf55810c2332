"""Uploads as a graph has them: whole in its memory, and a reference anywhere else."""
