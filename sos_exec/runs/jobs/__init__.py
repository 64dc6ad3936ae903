"""Driving work as batch jobs."""
