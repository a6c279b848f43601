"""Engines, which compute an agent's steps: compiled weights, a function or a remote model."""
