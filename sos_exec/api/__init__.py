"""The Python interface: Executor, futures and shared."""
