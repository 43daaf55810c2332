"""Everything that calls LangGraph: loading, executing, translating, repairing, history."""
