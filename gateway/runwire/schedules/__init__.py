"""Runs that begin later: once, after a delay, or at each time of a cron's schedule.

Both are only rows until then, so a kill loses nothing. Each server's `timer` looks for those that
are due, and of the servers that find one, a single transaction wins.
"""
