"""What `$(LAUNCHER)` expands to."""

import os

TOOLS = os.path.join(os.path.dirname(__file__), "tools")  # scripts that launchers are wrapped in
