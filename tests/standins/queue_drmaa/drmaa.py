"""A stand-in for the `drmaa` package over pbs-drmaa or lsf-drmaa, on top of the stand-in queues.

As captured from pbs-drmaa: directives in the command are ignored, the native specification is split at
spaces and knows few options, arguments are put in quotes unescaped, an id that never existed counts as
failed, and no job has a state if the server keeps no history ($STANDIN_NO_HISTORY).
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import types

LIBRARY = os.path.basename(os.environ["DRMAA_LIBRARY_PATH"])
IS_PBS = LIBRARY == "libdrmaa-pbs.so"
OPTIONS = (
    {"-N", "-o", "-j", "-q", "-A", "-l", "-h"}
    if IS_PBS
    else {"-J", "-o", "-q", "-G", "-n", "-R", "-M", "-W", "-H"}
)
STATES = {
    "Q": "queued_active",
    "H": "user_on_hold",
    "R": "running",
    "PSUSP": "user_on_hold",
    "RUN": "running",
}
errors = sys.modules[__name__]


class DrmaaException(Exception): ...


class DrmCommunicationException(DrmaaException): ...


class DrmsInitException(DrmaaException): ...


class TryLaterException(DrmaaException): ...


class InvalidJobException(DrmaaException): ...


def _call(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    if "annot connect" in done.stderr:
        raise DrmCommunicationException(f"code 2: {done.stderr}")
    return done


class Session:
    def initialize(self): ...

    def exit(self): ...

    def deleteJobTemplate(self, template): ...

    def createJobTemplate(self):
        return types.SimpleNamespace()

    def runJob(self, template):
        words = template.nativeSpecification.split(" ")
        for word in words:
            if (word.startswith("-") and word not in OPTIONS) or '"' in word:
                raise DrmaaException(f"code 14: Invalid native specification: {word}")
        command = template.remoteCommand + "".join(f" '{argument}'" for argument in template.args)
        script = f"#!/bin/sh\n{'#PBS' if IS_PBS else '#BSUB'} {shlex.join(words)}\nexec {command}\n"
        with tempfile.NamedTemporaryFile("w") as file:
            print(script, file=file, flush=True)
            done = _call("qsub", file.name) if IS_PBS else _call("bsub", input=script)
        if done.returncode:
            raise DrmaaException(f"code 17: {done.stderr}")
        return re.search(r"\d[\w.]*", done.stdout)[0]

    def jobStatus(self, job_id):
        if "STANDIN_NO_HISTORY" in os.environ:
            raise DrmaaException("code 1: PBS is not configured to maintain job history")
        if IS_PBS:
            state = re.search(r"job_state = (\w)", _call("qstat", "-f", job_id).stdout)
        elif not (state := re.search(r"alice +(\w+)", _call("bjobs", "-w", job_id).stdout)):
            raise InvalidJobException("code 18: no such job")
        return STATES.get(state and state[1], "failed")

    def control(self, job_id, action):
        assert action == "terminate"
        if _call("qdel" if IS_PBS else "bkill", job_id).returncode:
            raise InvalidJobException("code 18: no such job")
