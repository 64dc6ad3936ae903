"""Execution systems: their allocations, batch jobs and MPI launchers."""
