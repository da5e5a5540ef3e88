"""Each scenario as an AutoGen conversation."""
