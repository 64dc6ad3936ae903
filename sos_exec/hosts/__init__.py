"""From -j words, host files and host ranges to a list of hosts."""
