"""Read-only views of runs: progress, tables and the report."""
