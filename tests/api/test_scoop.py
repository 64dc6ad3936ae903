"""`sos-exec run prog.py`, and SCOOP's interface."""

import itertools
import sys

import pytest

from tests.support.processes import wait_until
from tests.support.shell import ROOT

EXAMPLES = ROOT / "examples" / "python"
INTERFACE = """
    import concurrent.futures as cf, itertools, operator
    import sos_exec
    from sos_exec import futures, shared
    def square(x):
        return x * x
    def constant(name):
        return shared.getConst(name)
    def exercise(tag):
        assert list(futures.map(pow, range(5), itertools.repeat(2), ignored=1)) == [0, 1, 4, 9, 16]
        assert sum(futures.map_as_completed(lambda x: x * len(tag), range(100))) == 4950 * len(tag)
        assert futures.mapReduce(str, operator.add, iter(range(10))) == "0123456789"
        assert futures.mapReduce(square, operator.add, [3]) == 9
        assert futures.mapScan(square, operator.add, range(1, 6)) == [1, 5, 14, 30, 55]
        with raises(ValueError, "no items"):
            futures.mapReduce(square, operator.add, [])
        many, heard = [futures.submit(square, x=i) for i in range(300)], []
        many[-1].add_done_callback(lambda future: heard.append(future.resultValue))
        for timeout in (0, 0.001, -1):
            done, not_done = futures.wait(many, timeout)
            assert done | not_done == set(many) and not done & not_done
        assert not not_done and heard == [299**2] and set(futures.as_completed(many)) == done
        polled = futures.submit(square, 4)
        until(polled.done)
        failing = futures.submit(divmod, 1, 0)
        assert futures.wait([failing], return_when=futures.FIRST_EXCEPTION).done == {failing}
        with raises(ZeroDivisionError):
            futures.wait([failing])
        with raises(ZeroDivisionError):
            next(futures.as_completed([failing]))
        shared.setConst(**{tag: [tag], tag + "-function": lambda: tag, tag + "-large": bytes(2_000_000)})
        assert list(futures.map(constant, [tag] * 20)) == [[tag]] * 20
        assert futures.submit(lambda: shared.getConst(tag + "-function")()).result() == tag
        assert futures.submit(lambda: len(constant(tag + "-large"))).result() == 2_000_000
        assert shared.getConst(tag) is shared.getConst(tag) and shared.getConst("none", 0.01) is None
        with raises(TypeError, "already exists"):
            futures.submit(shared.setConst, **{tag: 1}).result()
        if not sos_exec.IS_ORIGIN:
            with raises(RuntimeError, "sos_exec.futures"):
                cf.wait([futures.submit(square, 1)])
        return sos_exec.IS_ORIGIN
    if __name__ == "__main__":
        assert exercise("origin") and not futures.submit(exercise, "task").result()
        assert shared.getConst("task") == ["task"] and cf.wait([futures.submit(square, 1)]).done
"""


def test_the_interface_works_in_the_program_and_in_tasks(anywhere):
    anywhere.program(INTERFACE)


def test_the_interface_works_on_one_worker_and_under_plain_python(here):
    here.program(INTERFACE, hosts="1")
    here.python(INTERFACE)


def test_each_worker_imports_the_program_once_and_keeps_its_globals(anywhere):
    result = anywhere.program(
        """
        import sos_exec
        from sos_exec import IS_ORIGIN, SIZE, Executor, futures, logger
        calls = []
        class Box:
            pass
        def count(box):
            calls.append(box)
            return sos_exec.worker, len(calls), (__name__, IS_ORIGIN, SIZE, *sys.argv[1:]), Box()
        if __name__ == "__main__":
            def only_here(x):
                return -x
            rows = list(futures.map(count, [Box()] * 100))
            assert sum(dict(row[:2] for row in sorted(rows, key=lambda row: row[1])).values()) == 100
            assert {row[2] for row in rows} == {("SCOOP_WORKER", False, 2, "-j", "a b")}
            assert type(rows[0][3]) is Box and IS_ORIGIN and futures.submit(only_here, 1).result() == -1
            with Executor() as pool:
                assert pool.submit(count, None).result()[0] in {row[0] for row in rows}
            futures.submit(logger.info, "from a task").result()
            futures.submit(time.sleep, 600)
            sys.exit(7)
        """,
        *("-j", "a b"),
        status=7,
    )
    assert "INFO    from a task" in result.stderr


def test_mistakes_in_a_program_are_explained(here):
    result = here.program("from sos_exec import futures\nprint(list(futures.map(abs, [1])))", status=1)
    assert "if __name__ == '__main__'" in result.stderr and not result.stdout
    assert "script.py:4:" in here.program("def broken(:", status=2).stderr


def test_nesting_is_deep_on_one_worker_with_one_thread(here):
    here.program(
        """
        import threading
        from sos_exec import futures
        def chain(depth):
            return 1 + futures.submit(chain, depth - 1).result() if depth else threading.active_count()
        def tree(depth):
            return sum(futures.map(tree, [depth - 1] * 2)) if depth else 1
        def cancels():
            first, second = futures.submit(touch, "ran"), futures.submit(abs, -1)
            futures.submit(touch, "unwaited")
            return first.cancel(), second.result()
        if __name__ == "__main__":
            assert chain(5000) == 5001 and tree(12) == 4096
            assert futures.submit(cancels).result() == (True, 1)
            assert os.path.exists("unwaited") and not os.path.exists("ran")
        """,
        hosts="1",
    )


def test_children_spread_while_their_parent_is_busy(anywhere):
    anywhere.python("""
        import sos_exec
        from sos_exec import Executor, futures
        def child():
            touch("child")
            return sos_exec.worker
        def parent():
            future = futures.submit(child)
            await_file("child")
            return future.result() != sos_exec.worker
        def tree(depth):
            time.sleep(0.002)
            return set().union(*futures.map(tree, [depth - 1] * 3)) if depth else {sos_exec.worker}
        with Executor(HOSTS) as pool:
            assert pool.submit(parent).result()
            assert len(pool.submit(tree, 5).result()) == 2
            assert sum(map(len, pool.map(tree, [2] * 30))) >= 30
    """)


def test_a_childs_crash_fails_the_child_alone(anywhere):
    anywhere.python("""
        from sos_exec import Executor, TaskTimeout, WorkerDied, futures
        def leaf(i):
            return os._exit(1) if i == 5 else i
        def parent():
            children = [futures.submit(leaf, i) for i in range(8)]
            return [type(child.exception()) is WorkerDied or child.result() for child in children]
        def grandparent():
            return futures.submit(parent).result()
        def impatient():
            futures.submit(time.sleep, 600).result()
        with Executor(HOSTS) as pool:
            assert pool.submit(grandparent).result() == [0, 1, 2, 3, 4, True, 6, 7]
            limited = pool.options(timeout=0.5)
            assert all(type(limited.submit(impatient).exception()) is TaskTimeout for _ in range(3))
            assert pool.options(timeout=60).submit(grandparent).result()[5] is True
    """)


def test_a_program_runs_on_a_host_with_no_shared_disk(cluster):
    cluster.head.run(
        """
        mkdir -p /run/scratch/own/tools/deep && cd /run/scratch/own
        echo 'from .deep.base import BASE' > tools/maths.py
        echo 'BASE = 40' > tools/deep/base.py
        cat > prog.py <<END
from sos_exec import futures
from tools import maths
def add(x):
    return maths.BASE + x
if __name__ == "__main__":
    assert futures.submit(add, 2).result() == 42
END
        sos-exec run prog.py -j node1:0 node2:1; status=$?; rm -r /run/scratch/own; exit $status
        """
    )


@pytest.mark.parametrize("loses", ["parent", "child"])
def test_nested_futures_survive_the_loss_of_a_host(private_cluster, tmp_path, loses):
    (tmp_path / "prog.py").write_text(f"""
import os, sys
sys.path.append({str(ROOT)!r})
from sos_exec import futures
from tests.api.helpers import await_file, touch
def announce(role):
    with open(role + ".part", "w") as file:
        file.write(os.environ["SOS_EXEC_HOST"])
    os.rename(role + ".part", role)
def child():
    announce("child")
    return await_file("gate")
def parent():
    announce("parent")
    future = futures.submit(child)
    await_file("child")
    return future.result()
if __name__ == "__main__":
    print(futures.submit(parent).result())
""")
    hosts = ("node1:0", "node2:1", "node3:1")
    run = private_cluster.head.start_sos("run", "prog.py", "-j", *hosts, env={"SOS_EXEC_FENCE": 2})
    wait_until((tmp_path / "child").exists)
    private_cluster.crash((tmp_path / loses).read_text())
    (tmp_path / "gate").touch()
    stdout, stderr = run.communicate(timeout=90)
    assert (stdout, run.returncode) == ("gate\n", 0), stderr


def test_the_examples(anywhere):
    shell, hosts = anywhere.shell, anywhere.hosts.split()
    assert shell.run([sys.executable, EXAMPLES / "monte_carlo.py", *hosts]).stdout == "pi is about 3.14\n"
    assert (
        shell.sos("run", EXAMPLES / "queens.py", "-j", *hosts, "--", "8").stdout == "8 queens: 92 solutions\n"
    )
    weights, values = (12, 7, 11, 8, 9, 6, 14, 5, 10, 3, 13, 4), (24, 13, 23, 15, 16, 11, 30, 7, 21, 4, 25, 9)
    choices = itertools.product((0, 1), repeat=12)
    best = max(
        sum(itertools.compress(values, c)) for c in choices if sum(itertools.compress(weights, c)) <= 45
    )
    assert shell.sos("run", EXAMPLES / "knapsack_deap.py", "-j", *hosts).stdout == f"best value: {best}\n"


def test_a_map_inside_a_task_holds_its_closure_once_and_keeps_calls_apart(anywhere):
    anywhere.python("""
        import resource, threading
        from sos_exec import Executor, futures
        resource.setrlimit(resource.RLIMIT_FSIZE, (100 << 20, 100 << 20))  # shared memory counts as a file
        def fan_out():
            table, seen = list(range(200_000)), []
            class Tally:
                calls = 0
            def count(_):
                Tally.calls += 1
                return Tally.calls
            assert list(futures.map(lambda i: table[i], range(5000))) == table[:5000]
            assert list(futures.map(lambda i: table[i], iter(range(5000)))) == table[:5000]
            assert set(futures.map(lambda i: seen.append(i) or len(seen), range(100))) == {1}
            assert set(futures.map(count, range(100))) == {1}
            results = futures.map(abs, [-1, threading.Lock(), -3])
            assert next(results) == 1
            next(results)
        with Executor(HOSTS) as pool:
            assert "cannot pickle" in str(pool.submit(fan_out).exception())
    """)


def test_a_map_inside_a_task_starts_each_item_before_it_asks_for_the_next(here):
    here.python("""
        from sos_exec import Executor, futures
        def names():
            for name in "abcdefg":
                yield name
                await_file(name)
        with Executor(2) as pool:
            assert pool.submit(lambda: len(list(futures.map(touch, names())))).result() == 7
    """)
