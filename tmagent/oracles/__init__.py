"""The tools that machines and controllers call."""
