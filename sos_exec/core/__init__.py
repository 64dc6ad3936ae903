"""Tasks, resources and the scheduler: no socket, thread, clock or file."""
