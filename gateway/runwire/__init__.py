"""Runwire: a realtime gateway for LangGraph agents."""
