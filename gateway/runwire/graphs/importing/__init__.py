"""Taking in threads that a graph made elsewhere: their state, their turns and their questions."""
