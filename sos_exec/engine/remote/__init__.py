"""Other hosts: starting their agents, and the links to them."""
