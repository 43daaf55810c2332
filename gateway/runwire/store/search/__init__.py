"""The index of threads' words. All of it can be made again from the threads.

    a title, a request or a snapshot is written
        │ a trigger, in the same commit
        ▼
    runwire_unindexed ─ the indexer ─▶ runwire_terms ─▶ GIN on PostgreSQL, FTS5 on SQLite

Because of the triggers, no code that writes a thread needs to know of the index.
"""
