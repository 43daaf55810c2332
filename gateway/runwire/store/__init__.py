"""Tables, queries and migrations, shared by SQLite and PostgreSQL."""
