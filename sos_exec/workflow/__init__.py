"""From a YAML study to a plan of tasks."""
