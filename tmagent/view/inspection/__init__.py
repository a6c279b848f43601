"""Reports on the weights and on one forward pass: `tmagent compile` and `tmagent inspect`."""
