"""The master, the agents and their workers."""
