"""Python calls as tasks: how they are packed, run in a worker, and nested."""
