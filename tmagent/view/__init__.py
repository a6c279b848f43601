"""Displays of runs and weights: the live view, reports, traces and diagrams."""
