"""The standard interface."""

import signal
import sys

from tests.support.processes import wait_until
from tests.support.shell import ROOT


def test_it_is_a_standard_executor(anywhere):
    anywhere.python("""
        import asyncio, concurrent.futures as cf, threading
        from sos_exec import Executor
        with Executor(HOSTS) as pool:
            assert isinstance(pool, cf.Executor) and pool.slots == 2
            future = pool.submit(int, "ff", base=16)
            assert isinstance(future, cf.Future) and future.result() == 255 and future.exception() is None
            assert list(pool.map(pow, [2, 3, 4], iter([5, 2]))) == [32, 9]
            assert list(pool.map(abs, range(-50_000, 0), chunksize=7)) == list(range(50_000, 0, -1))
            assert list(pool.map(abs, [])) == list(pool.map(abs, range(0))) == []
            mixed = [1, "a" * 100_000, None, (1, [2]), {"k": b"v"}, 2.5, (), [], 10**40] * 50
            assert list(pool.map(lambda x: x, mixed)) == mixed

            slow, quick = pool.submit(await_file, "gate"), pool.submit(abs, -1)
            assert cf.wait([slow, quick], return_when=cf.FIRST_COMPLETED) == ({quick}, {slow})
            with raises(cf.TimeoutError):
                slow.result(0.01)
            with raises(cf.TimeoutError):
                next(pool.map(await_file, ["gate"], timeout=0.05))
            assert slow.running()
            heard = []
            slow.add_done_callback(lambda f: heard.append(pool.submit(str.upper, f.result()).result()))
            touch("gate")
            assert set(cf.as_completed([slow, quick])) == {slow, quick}
            until(lambda: heard == ["GATE"])

            async def main():
                return await asyncio.get_running_loop().run_in_executor(pool, divmod, 7, 2)
            assert asyncio.run(main()) == (3, 1)

            def burst(base):
                return [f.result() for f in [pool.submit(abs, -base - i) for i in range(2000)]]
            with cf.ThreadPoolExecutor(4) as threads:
                assert sum(threads.map(burst, range(0, 8000, 2000)), []) == list(range(8000))
            late = pool.submit(time.sleep, 0.1)
        assert late.done() and threading.active_count() == 1
        with raises(RuntimeError, "after shutdown"):
            pool.submit(abs, 1)
    """)


def test_cancel_and_kill(anywhere):
    anywhere.python("""
        import concurrent.futures as cf
        from sos_exec import Executor, TaskKilled
        def hold(name):
            touch(name)
            await_file("gate")
        with Executor(HOSTS) as pool:
            cf.wait([pool.submit(abs, i) for i in range(2000)])  # so that what follows is sent ahead
            holders = [pool.submit(hold, "a"), pool.submit(hold, "b")]
            await_file("a"), await_file("b")
            queued = [pool.submit(touch, "ran") for _ in range(50)]
            assert all([future.cancel() for future in queued]) and not holders[0].cancel()
            assert len(cf.wait(queued).done) == 50
            assert holders[0].kill() and isinstance(holders[0].exception(), TaskKilled)
            holders[0] = pool.submit(hold, "c")
            await_file("c")
            dropped = [pool.submit(touch, "ran") for _ in range(5000)]
            mapped = pool.map(touch, ["ran"] * 100)
            pool.shutdown(wait=False, cancel_futures=True)
            cf.wait(dropped)
            touch("gate")
        assert [future.result() for future in holders] == [None, None]
        assert all(future.cancelled() for future in dropped) and not os.path.exists("ran")
        with raises(cf.CancelledError):
            next(mapped)
    """)


def test_options(anywhere):
    anywhere.python("""
        import subprocess
        from sos_exec import Executor, InputError, TaskMemoryError, TaskTimeout
        def flaky(name):
            touch(name)
            assert os.path.getsize(name) == 3
            return os.environ["SOS_EXEC_ATTEMPT"]
        def spin_with_a_child():
            subprocess.Popen(["setsid", "sleep", "600"])
            sum(range(10**12))
        def hog():
            held = b"x" * 400_000_000
            time.sleep(600)
        def name(_):
            return os.environ["SOS_EXEC_TASK"]
        with Executor(HOSTS) as pool:
            assert pool.options(retries=2).submit(flaky, "enough").result() == "3"
            assert isinstance(pool.options(retries=1).submit(flaky, "few").exception(), AssertionError)
            assert isinstance(pool.options(timeout=0.3).submit(spin_with_a_child).exception(), TaskTimeout)
            assert isinstance(pool.options(mem="100M").submit(hog).exception(), TaskMemoryError)
            assert list(pool.options(timeout="1h").map(abs, [-1, -2])) == [1, 2]
            with raises(InputError, "64 cores"):
                pool.options(cores=64)
            with raises(InputError, "whole number"):
                pool.options(retries=-1)
            assert len(set(pool.map(name, range(20_000)))) == 20_000
            assert pool.submit(subprocess.getoutput, "echo $SOS_EXEC_TASK").result().startswith("call")
    """)


def test_cores_and_gpus_reach_the_call(here):
    here.python("""
        os.environ["CUDA_VISIBLE_DEVICES"] = "5,7"
        os.environ.pop("OMP_NUM_THREADS", None)
        from sos_exec import Executor
        def meet(mine, other):
            touch(mine)
            await_file(other)
            return os.environ["CUDA_VISIBLE_DEVICES"]
        with Executor(4) as pool:
            assert pool.submit(os.getenv, "OMP_NUM_THREADS").result() == "1"
            assert pool.options(cores=3).submit(os.getenv, "OPENBLAS_NUM_THREADS").result() == "3"
            assert sorted(pool.options(gpus=1).map(meet, "ab", "ba")) == ["5", "7"]
    """)


def test_an_endless_input_is_read_only_so_far_ahead(anywhere):
    anywhere.python("""
        import itertools
        from sos_exec import Executor
        read = 0
        def endless():
            global read
            for read in itertools.count(1):
                yield -read
        def broken():
            yield from range(100)
            raise KeyError("input")
        with Executor(HOSTS) as pool:
            for count, result in zip(range(1, 30_000), pool.map(abs, endless(), buffersize=500)):
                assert result == count and read <= count + 500
            seen = []
            with raises(KeyError):
                seen.extend(pool.map(abs, broken(), buffersize=7))
            assert seen == list(range(100))
    """)


def test_the_callers_surroundings_and_initializer_apply(anywhere):
    anywhere.python("""
        from sos_exec import Executor
        os.makedirs("a b/lib")
        os.chdir("a b")
        os.environ["FLAVOUR"] = "it's $mint"
        connection, cache = None, {}
        def connect(label):
            global connection
            touch(f"init-{os.environ['SOS_EXEC_HOST']}-{os.getpid()}")
            connection, cache["k"] = (label, open(os.devnull)), 1
        def use(_):
            return connection[0], cache["k"], os.getcwd(), os.environ["FLAVOUR"]
        with Executor(HOSTS, initializer=connect, initargs=["db"]) as pool:
            assert set(pool.map(use, range(200))) == {("db", 1, os.getcwd(), "it's $mint")}
            open("lib/late.py", "w").write("def answer(): return 1")
            sys.path.append("lib")
            import importlib, late
            assert {pool.submit(late.answer).result() for _ in range(10)} == {1}
            open("lib/late.py", "w").write("def answer(): return 222")
            importlib.reload(late)
            assert {pool.submit(late.answer).result() for _ in range(10)} == {222}
        assert {os.path.getsize(name) for name in os.listdir() if name.startswith("init-")} == {1}
        with Executor(HOSTS, initializer=lambda: 1 / 0) as pool, raises(ZeroDivisionError):
            pool.submit(abs, 1).result()
    """)


def test_ctrl_c_cancels_a_map_and_leaves_the_pool_usable(here):
    here.write("""
        from sos_exec import Executor
        def stay(name):
            touch(name)
            time.sleep(600)
        with Executor(HOSTS) as pool:
            with raises(KeyboardInterrupt):
                list(pool.map(stay, ["first"] * 10))
            print(pool.submit(abs, -7).result(), flush=True)
            pool.submit(stay, "second").result()
    """)
    process = here.shell.start([sys.executable, here.path], env={"PYTHONPATH": ROOT})
    for name, size in (("first", 2), ("second", 1)):
        path = here.path.with_name(name)
        wait_until(lambda path=path, size=size: path.exists() and path.stat().st_size == size)
        process.send_signal(signal.SIGINT)
    stdout, stderr = process.communicate(timeout=60)
    assert (stdout, process.returncode) == ("7\n", -signal.SIGINT), stderr
    assert here.path.with_name("first").read_text() == "xx"


def test_work_is_finished_at_exit_and_a_dropped_pool_ends(here):
    here.python("""
        import threading
        from sos_exec import Executor
        assert Executor(1).submit(abs, -1).result() == 1
        until(lambda: threading.active_count() == 1)
        def log():
            import builtins
            builtins.kept = open("unflushed", "w")
            builtins.kept.write("saved")
        pool = Executor(1)
        pool.submit(time.sleep, 0.2)
        pool.submit(log)
        if os.fork() == 0:
            with raises(RuntimeError, "parent process"):
                pool.submit(abs, 1)
            sys.exit()
        assert os.waitpid(0, 0)[1] == 0
    """)
    assert here.path.with_name("unflushed").read_text() == "saved"


def test_hosts_that_cannot_start_are_an_error_at_once(here):
    here.python("""
        from sos_exec import Executor, HostError, InputError
        with raises(HostError, "no such module"):
            Executor(1, prolog="echo no such module >&2; false")
        with raises(HostError, "/no/python"):
            Executor(1, python="/no/python")
        with raises(InputError):
            Executor(0)
        with Executor(1, prolog="export SET_BY=prolog") as pool:
            assert pool.submit(os.getenv, "SET_BY").result() == "prolog"
    """)


def test_scikit_learn_uses_the_pool_through_joblib(anywhere):
    anywhere.python("""
        from joblib import Parallel, delayed
        from sklearn.datasets import make_classification
        from sklearn.model_selection import cross_val_score
        from sklearn.naive_bayes import GaussianNB
        from sos_exec import Executor
        X, y = make_classification(random_state=0)
        def in_a_worker(model, X, y):
            return model.score(X, y) * ("SOS_EXEC_HOST" in os.environ)
        with Executor(HOSTS) as pool, pool.joblib():
            scores = cross_val_score(GaussianNB(), X, y, scoring=in_a_worker, n_jobs=-1)
            assert Parallel()(delayed(abs)(-i) for i in range(500)) == list(range(500))
            with raises(ZeroDivisionError):
                Parallel()(delayed(divmod)(1, i) for i in range(9))
        assert list(scores) == list(cross_val_score(GaussianNB(), X, y))
    """)
