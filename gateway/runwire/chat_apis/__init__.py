"""AG-UI and the AI SDK's UI message stream, translated onto commands and the log.

The modules here hold what the two share. Each folder has one protocol's own words.
"""
