"""Many short runs on one native kernel."""
