"""Run workflows, command lists and Python functions on one host or many."""

__version__ = "0.1.0"
