"""Recorded runs: their directories, their journals, and driving them to an end."""
