"""What each command does, whichever transport carried it."""
