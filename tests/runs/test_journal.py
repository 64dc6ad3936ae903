"""The journal's format, and what damage costs."""

import json
import os
import random
import shutil
import tracemalloc
from pathlib import Path

import pytest

from sos_exec.core.errors import InputError, StorageError
from sos_exec.core.resources import Share
from sos_exec.engine.commands import Outcome
from sos_exec.runs.command_table import CommandTable
from sos_exec.runs.environment import RECORDED
from sos_exec.runs.epochs import Epoch
from sos_exec.runs.history import History, summarise
from sos_exec.runs.journal import Journal
from sos_exec.runs.options import Options
from sos_exec.runs.records import Piece, Step, Task, encode_event
from sos_exec.runs.store import FORMAT, find_run, new_run, save_run
from tests.support.shell import ROOT

NAMES = ["plain", 'quote"d', "tab\tbed", "line\nbreak", "zéro\0", "\udcff", *map(str, range(6))]


@pytest.fixture
def run():
    run = new_run("list", Options())
    save_run(run)
    return run


def ended_epoch(run, number=1):
    epoch = Epoch.of(run, number)
    Path(epoch.path).mkdir()
    Path(epoch.file("released")).touch()
    journal = Journal(epoch.file("journal"), number)
    journal.event("begin")
    return journal


def outcome(code=0, **fields):
    return Outcome("node1", 1, code, "exit", True, 1e9, 0.5, 0.25, 4096)._replace(**fields)


@pytest.fixture
def written(run):
    """A journal's path, its bytes, and where each task's record lies in them."""
    journal = ended_epoch(run)
    journal.plan(Step("s", NAMES))
    path, spans = Path(journal.path), {}
    for name in NAMES:
        start = path.stat().st_size
        journal.ended(name, "s", outcome())
        spans[name] = range(start, path.stat().st_size - 1)
    journal.close()
    return path, path.read_bytes(), spans


def completed(run):
    return {task.name for task in History(run).tasks(["completed"])}


def test_every_field_comes_back(run):
    journal = ended_epoch(run)
    journal.plan(Step("s", ["a"], depends=["r"], cores=3))
    journal.started("a", "s", 1, "node1", (Share("node1", 1, 2), Share("node2", 1, 1)))
    task = journal.ended("a", "s", outcome(3), Piece("stdout.1", 5, 7, 9), note="why", details={"k": [1]})
    journal.close()
    history = History(run)
    assert history.task("a") == task._replace(shares=[["node1", 2], ["node2", 1]])
    assert (task.state, task.exit_code, task.peak_memory, task.stdout.size) == ("failed", 3, 4096, 7)
    assert (history.steps["s"].depends, history.steps["s"].cores) == (["r"], 3)


def test_a_cut_at_any_byte_loses_only_what_follows(run, written):
    path, data, spans = written
    for length in range(len(data) + 1):
        path.write_bytes(data[:length])
        assert completed(run) == {name for name, span in spans.items() if span.stop <= length}
        assert bool(History(run).warnings) == (length > 0 and data[length - 1] != ord("\n"))


def test_zeros_lose_only_the_records_they_touch(run, written):
    path, data, spans = written
    for start in range(0, len(data), 3):
        for length in (1, 130):
            stop = min(start + length, len(data))
            path.write_bytes(data[:start] + bytes(stop - start) + data[stop:])
            untouched = {name for name, span in spans.items() if span.stop <= start or stop <= span.start}
            assert completed(run) == untouched, (start, length)
            assert History(run).warnings


def test_fuzzed_journals_never_crash_or_invent_a_record(run, written):
    path, data, _ = written
    sound = {task.name: task for task in History(run).tasks()}
    for seed in range(250 * int(os.environ.get("SOS_TEST_FUZZ_SEEDS", "2"))):
        rng = random.Random(seed)
        damaged = bytearray(data)
        for _ in range(rng.randint(1, 5)):
            at, source = rng.randrange(len(damaged) + 1), rng.randrange(len(data))
            junk = rng.choice(
                [rng.randbytes(9), b"\n", b"\t", b"", b"\n00000000\t\n", data[source : source + 200]]
            )
            damaged[at : at + rng.choice([0, 1, 50])] = junk
        path.write_bytes(damaged)
        history = History(run)
        assert all(task.state == "pending" or task == sound[task.name] for task in history.tasks()), seed
        assert all(task == sound[task.name] for task in history.attempts()), seed
        assert sum(history.counts().values()) == len(list(history.tasks())), seed
        assert summarise(run)[0] == "aborted" or not history.began


def test_a_reader_can_follow_a_journal_byte_by_byte(run, written):
    path, data, _ = written
    path.write_bytes(b"")
    history = History(run)
    with path.open("ab", buffering=0) as file:
        for byte in data:
            file.write(bytes([byte]))
            history.refresh()
    assert history.counts() == {"completed": len(NAMES)}
    assert not history.warnings


def test_a_later_epoch_replaces_the_plan_and_keeps_the_results(run, written):
    journal = ended_epoch(run, 2)
    journal.plan(Step("s", ["plain", "0", "new"]))
    journal.record(Task("0", "pending", "s"))
    journal.started("new", "s", 1, "node2")
    journal.close()
    tasks = {task.name: (task.state, task.interrupted) for task in History(run).tasks()}
    assert tasks == {"plain": ("completed", False), "0": ("pending", False), "new": ("aborted", True)}


def test_a_long_list_is_read_in_little_memory(run):
    count, journal = 20_000, ended_epoch(run)
    journal.plan(Step("", numbers=[(1, count + 3)]))
    for number in range(count, 0, -1):
        journal.ended(str(number), "", outcome(int(number == 7)), Piece("stdout.1", number, 1, 2**31))
    journal.close()
    tracemalloc.start()
    history = History(run)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < Path(journal.path).stat().st_size + 40 * count
    assert history.counts() == {"completed": count - 1, "failed": 1, "pending": 2}
    assert [task.name for task in history.tasks(["failed", "pending"])] == ["7", "20001", "20002"]
    assert history.successes([8, 7, 10**6]) == [(Piece("stdout.1", 8, 1, 2**31), None), None, None]
    assert (history.highest_number(), history.find("08")) == (count, None)


def test_a_newer_format_is_refused_by_name(run, written):
    path, data, _ = written
    path.write_bytes(encode_event({"event": "journal", "format": FORMAT + 1}) + data)
    with pytest.raises(InputError, match=f"journal has format {FORMAT + 1}.*Upgrade"):
        History(run)
    description = Path(run.path, "run.json")
    description.write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(InputError, match=f"run.json has format {FORMAT + 1}"):
        find_run(run.id)


def test_a_failed_write_is_an_error():
    with pytest.raises(StorageError, match="No space left"):
        Journal("/dev/full")


def test_damage_to_the_commands_never_gives_a_number_to_another_command(run):
    commands = [b"echo %d" % number for number in range(1, 7)]
    table = CommandTable(run)
    table.append(commands)
    data = Path(table.path).read_bytes()
    for start in range(len(data)):
        for damaged in (data[:start], data[:start] + bytes(20) + data[start + 20 :]):
            Path(table.path).write_bytes(damaged)
            edited = [b"echo new", *commands]
            order = CommandTable(run).adopt([edited], 6)
            assert [CommandTable(run).get(number).encode() for number in order] == edited
            assert all(
                number > 6 or line == commands[number - 1] for number, line in zip(order, edited, strict=True)
            )


def test_edits_keep_the_numbers_of_unchanged_commands(run):
    rng = random.Random(1)
    numbers = {}  # by command and which copy of it
    for _ in range(200):
        commands = rng.choices([b"a", b"b", b"c", b"plumless", b"buckeroo"], k=rng.randrange(12))  # one CRC
        cut = rng.randint(0, len(commands))
        order = CommandTable(run).adopt([commands[:cut], commands[cut:]])
        for position, (command, number) in enumerate(zip(commands, order, strict=True)):
            assert numbers.setdefault((command, commands[:position].count(command)), number) == number
    assert len(set(numbers.values())) == len(numbers)


def test_the_manual_has_the_format_and_the_recorded_variables():
    manual = (ROOT / "docs" / "runs.md").read_text()
    assert ", ".join(Task._fields[1:]) in " ".join(manual.split())
    assert not [name for name in RECORDED if f"`{name}`" not in manual]


def test_a_run_stored_in_format_1_opens_and_continues(sos, home, tmp_path):
    stored = shutil.copytree(Path(__file__).with_name("format-1"), home / "runs" / "0123456789ab")
    description = json.loads((stored / "run.json").read_text())
    (stored / "run.json").write_text(json.dumps({**description, "directory": str(tmp_path)}))
    history = History(find_run("0123"))
    assert (history.state, history.exit_status, history.warnings) == ("failed", 1, [])
    assert [(task.name, task.state, task.exit_code, task.attempts) for task in history.tasks()] == [
        ("1", "completed", 0, 1),
        ("2", "failed", 1, 2),
        ("3", "completed", 0, 1),
    ]
    (tmp_path / "input").write_text("two\n")
    assert sos("execute", "0123").stdout == "one\ntwo\nthree\n"
    assert [task.attempts for task in History(find_run("0123")).tasks()] == [1, 3, 1]
