"""Checking an engine against the reference interpreter: `tmagent verify` and `run --check`."""
