"""`runwire copy`."""
