"""Command lists: one shell command on each line."""
