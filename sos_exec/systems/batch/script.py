"""The script that a scheduler is given. spool.py explains the files that it reads and leaves."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence

from sos_exec.systems.batch.catalog import Site
from sos_exec.systems.batch.spool import STARTED, Spool
from sos_exec.systems.batch.system import Job
from sos_exec.systems.batch.tools import hex_escaped

_SCRIPT = """\
#!/bin/bash
{header}
spool={spool}
cd "$spool" || exit 1
ln -s {started} claim 2>/dev/null
[ "$(readlink claim)" = {started} ] && [ ! -e cancelled ] && [ ! -e closed ] || exit 0
rm -f exit
exec >>job.log 2>&1

record() {{
    echo "$1" >"$spool/exit.draft" && mv -f "$spool/exit.draft" "$spool/exit"
    case $1 in 99 | 100) exit 1 ;; esac  # Grid Engine would run the job again, or hold it
}}
trap 'record $?' EXIT
{setup}
trap : HUP INT TERM USR1 USR2 ALRM XCPU  # sos-exec gets them too: wait for it to stop
{command}
"""
_PROLOG = """\
. ./environment
type module >/dev/null 2>&1 || module() {loader}
set -e
{prolog}
set +e
cd "$spool"
"""


def job_script(site: Site, job: Job, spool: Spool, command: Sequence[str], loader: str) -> str:
    """`loader` is the body of a function to stand in for `module`, where the job's shell lacks that."""
    prolog = site.settings.get("prolog")
    return _SCRIPT.format(
        header=site.header(job, spool.script),
        spool=_quote(spool.path),
        started=STARTED,
        setup=_PROLOG.format(loader=loader, prolog=prolog.strip()) if prolog else ". ./environment\n",
        command=" ".join(map(_quote, command)),
    )


def environment_file(variables: Mapping[str, str]) -> str:
    """Apart from the script, since schedulers keep a copy of that and some show it to other users."""
    names = (name for name in variables if name.isascii() and name.isidentifier())
    return "".join(f"export {name}={_quote(variables[name])}\n" for name in names)


def _quote(text: str) -> str:
    """Always one line: Grid Engine and LSF look for directives anywhere in a script."""
    return shlex.quote(text) if text.isprintable() else f"$'{hex_escaped(text)}'"
