"""Who has spent how many tokens: `charges.py` writes that down, and `sums.py` reads it."""
