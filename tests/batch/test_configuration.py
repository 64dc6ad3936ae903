"""Mistakes in the configuration, and the choice of a system."""

import pytest

from sos_exec.core.errors import InputError
from sos_exec.systems.batch.catalog import Catalog
from sos_exec.systems.batch.dispatch import Dispatch, Dispatcher, Route
from sos_exec.systems.batch.system import Job
from sos_exec.systems.config import load_config

CUSTOM = "type: custom, status: x, kill: 'k {ids}'"


@pytest.fixture
def catalog(tmp_path, monkeypatch):
    def load(text):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "c.yaml").write_text(text)
        return Catalog(load_config("c.yaml"))

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("systems:\n  a:\n    type: slrum", "c.yaml:3: .*did you mean 'slurm'"),
        ("systems:\n  a:\n    queue: x", "c.yaml:2: .*needs a type"),
        ("systems:\n  a:\n    type: slurm\n    max_job: 2", "c.yaml:4: .*did you mean 'max_jobs'"),
        ("systems:\n  a: {type: slurm, cell: x}", "unknown key 'cell'"),
        ("systems:\n  a: {type: slurm, max_jobs: 0}", "whole number from 1"),
        ("systems:\n  a: {type: slurm, poll: soon}", "not a time"),
        ("systems:\n  a: {type: slurm, queue: [x]}", "must be text"),
        ("systems:\n  a: {type: slurm, queue: 'x y'}", "c.yaml:2: .*cannot be the name of a queue"),
        ('systems:\n  a: {type: slurm, options: ["a\\nb"]}', "list of header lines"),
        ("systems:\n  a: {type: local, options: [-x]}", "name one with `header`"),
        ("systems:\n  a: {type: slurm, header: slurn}", "did you mean 'slurm'"),
        ("systems:\n  a: {type: custom}", "needs submit, status, kill"),
        (f"systems:\n  a: {{{CUSTOM}, submit: s}}", "must name the job's script"),
        (f"systems:\n  a: {{{CUSTOM}, submit: 's {{script}}', job_id: '('}}", "not a regular expression"),
        ("systems:\n  a: {type: 'nowhere:Thing'}", "cannot be loaded"),
        ("systems:\n  a: {type: 'json:JSONDecoder'}", "must be a subclass"),
        (
            "systems: {a: {type: slurm}}\nheaders:\n  slurm:\n    lines:\n      x: -x {node}",
            "c.yaml:5: .*'nodes'",
        ),
        ("systems: {a: {type: slurm, header: h}}\nheaders:\n  h:\n    prefix: #X", "prefix in quotes"),
        ("systems: {a: {type: slurm, header: h}}\nheaders: {h: {extends: i}, i: {extends: h}}", "circle"),
    ],
)
def test_a_bad_system_is_reported_with_its_line(catalog, text, message):
    with pytest.raises(InputError, match=message):
        catalog(text).site("a")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dispatch:\n  x:\n    system: slrum", "c.yaml:3: .*did you mean 'slurm'"),
        ("dispatch:\n  x: slurm:long", "c.yaml:2: .*such as 'x: {system: slurm, queue: long}'"),
        ("dispatch:\n  x: {queue: long}", "needs a system"),
        ("dispatch:\n  x: {system: slurm, que: long}", "did you mean 'queue'"),
        ("dispatch:\n  x: {system: slurm}", "no entry matches 'sim'.*DEFAULT"),
        ("", "Give -q SYSTEM.*slurm, pbs"),
        (f"dispatcher: {__name__}:Broken", "failed on 'sim': ZeroDivisionError"),
    ],
)
def test_a_bad_dispatch_is_reported(catalog, text, message):
    with pytest.raises(InputError, match=message):
        Dispatch(catalog(text)).choose(Job("sim"))


def test_a_tilde_in_a_path_is_the_home_directory(catalog, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    settings = catalog("systems: {a: {type: sge, root: ~/sge, python: ~/env/bin/python}}").site("a").settings
    assert (settings["root"], settings["python"]) == ("/home/me/sge", "/home/me/env/bin/python")


class Broken(Dispatcher):
    def choose(self, job):
        return 1 / 0


def test_an_exact_name_beats_patterns_which_go_in_order_before_the_default(catalog):
    dispatch = Dispatch(
        catalog(
            """
dispatch:
  DEFAULT: {system: local}
  blast*:  {system: sge, queue: long}
  b*:      {system: lsf}
  blastp:  {system: slurm}
"""
        )
    )
    chosen = [dispatch.choose(Job(name)) for name in ("blastp", "blastn", "bwa", "sort")]
    assert chosen == [Route("slurm"), Route("sge", "long"), Route("lsf"), Route("local")]
