"""The write path: the journal, what may change a run, and the nodes that execute legs."""
