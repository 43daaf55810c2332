"""The places that threads are imported from. None of them is ever written to."""
