"""Tape backends: where the cells of an agent's tapes are stored."""
