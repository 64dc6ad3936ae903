"""Execution systems: handing jobs to a scheduler, asking after them, and cancelling them."""
