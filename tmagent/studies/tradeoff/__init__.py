"""Context length against accesses to the tape: `tmagent tradeoff`."""
