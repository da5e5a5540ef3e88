"""Each scenario as a LangGraph graph over typed state."""
