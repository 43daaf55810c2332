"""Moving in from LangGraph, and up from SQLite to PostgreSQL."""
