"""Experiments over many runs: the context trade-off, model evaluation and question answering."""
