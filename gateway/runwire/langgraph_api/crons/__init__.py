"""Crons as this API has them. `runwire.schedules` fires them, with what `runs` prepares."""
