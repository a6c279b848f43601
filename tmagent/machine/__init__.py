"""The validated machine and the reference interpreter."""
