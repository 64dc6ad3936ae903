"""`sos-exec schema`."""

from __future__ import annotations

import json

import click

from sos_exec.workflow.schema import json_schema


@click.command(
    "schema",
    epilog="""\b
Example:
  sos-exec schema > workflow.schema.json
and then, as the first line of a workflow:
  # yaml-language-server: $schema=workflow.schema.json""",
)
def command() -> None:
    """Print the JSON Schema of workflows, for editors."""
    click.echo(json.dumps(json_schema(), indent=1))
