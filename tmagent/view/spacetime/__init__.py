"""Space-time diagrams of runs: `tmagent draw -o F.png`."""
