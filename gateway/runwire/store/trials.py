"""Statements that fail as a real write to PostgreSQL would, and leave nothing behind."""

WRITABLE = """
    DO $$ BEGIN
        IF current_setting('transaction_read_only')::bool THEN RAISE read_only_sql_transaction;
        END IF;
    END $$
"""

ROOM = """
    CREATE TEMPORARY TABLE runwire_trial ON COMMIT DROP AS
    SELECT repeat('x', 1000) FROM generate_series(1, 256)
"""
"""It changes the catalogue, so it is tried only after a write has found no room."""
