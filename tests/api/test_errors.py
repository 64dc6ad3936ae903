"""An error belongs to one future, and batching does not show."""

import sys


def test_exceptions_keep_their_type_and_say_where_they_were_raised(anywhere):
    anywhere.python("""
        import threading
        from sos_exec import Executor, RemoteError, WorkerDied
        class Picky(Exception):
            def __init__(self, code, *, place):
                super().__init__(f"code {code} at {place}")
                self.code = code
        class Decorated(Exception):
            def __init__(self, what):
                super().__init__(f"bad {what}")
        def throw(make):
            raise make()
        with Executor(HOSTS) as pool:
            error = pool.submit(throw, lambda: Picky(3, place="home")).exception()
            assert (type(error), error.code, str(error)) == (Picky, 3, "code 3 at home")
            assert "raise make()" in str(error.__cause__) and "runner.py" not in str(error.__cause__)
            assert error.__cause__.host in ("localhost", "node2", "node3")
            assert str(pool.submit(throw, lambda: Decorated("x")).exception()) == "bad x"
            error = pool.submit(throw, lambda: KeyError("held", threading.Lock())).exception()
            assert type(error) is RemoteError and "KeyError" in str(error) and "held" in str(error)
            assert "raise make()" in str(error.__cause__)
            with raises(TypeError, "pickle"):
                pool.submit(id, threading.Lock()).result()
            with raises(TypeError, "pickle"):
                pool.submit(threading.Lock).result()
            with raises(WorkerDied, "sys.exit(0)"):
                pool.submit(sys.exit, 0).result()
            with raises(ModuleNotFoundError, "'absent' on ") as caught:
                pool.submit(__import__, "absent").result()
            assert caught[0].name == "absent"
            results = pool.map(str, [1, 2, threading.Lock(), 4])
            assert [next(results), next(results)] == ["1", "2"]
            with raises(TypeError, "pickle"):
                next(results)
    """)


def test_a_crash_inside_a_batch_fails_that_call_alone(anywhere):
    anywhere.python("""
        import collections, ctypes, signal
        from sos_exec import Executor, WorkerDied
        def call(i):
            log = os.open("log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            os.write(log, b"%d " % i)
            os.close(log)
            if i == 1500:
                ctypes.string_at(0)
            if i == 2500:
                os.kill(os.getpid(), signal.SIGKILL)
            if i == 3500:
                os._exit(9)
            return [i] if i % 2 else i
        with Executor(HOSTS) as pool:
            futures = [pool.submit(call, i) for i in range(5000)]
            errors = {i: f.exception() for i, f in enumerate(futures) if f.exception()}
        assert list(errors) == [1500, 2500, 3500] and all(type(e) is WorkerDied for e in errors.values())
        assert "SIGSEGV" in str(errors[1500]) and "out of memory" in str(errors[2500])
        assert all(f.result() in (i, [i]) for i, f in enumerate(futures) if i not in errors)
        assert sorted(map(int, open("log").read().split())) == list(range(5000))
    """)


def test_a_long_call_holds_back_neither_results_nor_the_calls_behind_it(anywhere):
    anywhere.python("""
        import concurrent.futures as cf, itertools
        from sos_exec import Executor
        def call(i):
            return sum(range(10**13)) if i == 3000 else i  # never lets go of the GIL
        pool = Executor(HOSTS)
        futures = [pool.submit(call, i) for i in range(6000)]
        stuck = futures.pop(3000)
        assert not cf.wait(futures, timeout=60).not_done
        assert stuck.kill()
        assert list(itertools.islice(pool.map(call, range(6000)), 3000)) == list(range(3000))
        os._exit(0)
    """)


def test_each_call_runs_once_however_work_is_taken_back(here):
    here.python("""
        import mmap, random
        from sos_exec import Executor
        N = 60_000
        open("counts", "wb").write(bytes(N))
        def call(i):
            if not hasattr(sys, "counts"):
                sys.counts = mmap.mmap(os.open("counts", os.O_RDWR), N)
            sys.counts[i] += 1
            if i * 7919 % 1000 == 0:
                time.sleep(0.04 * (i % 3000 == 0) + 0.002)
            return i
        with Executor(4) as pool:
            assert list(pool.map(call, range(N))) == list(range(N))
        assert open("counts", "rb").read() == b"\\1" * N
    """)


def test_printing_arrives_by_whole_lines(anywhere):
    result = anywhere.python("""
        from sos_exec import Executor
        def chatter(letter):
            for _ in range(200):
                for _ in range(30):
                    print(letter * 10, end="", flush=True)
                print()
            os.system(f"echo {letter} >&2")
        with Executor(HOSTS) as pool:
            list(pool.map(chatter, "abcd"))
            pool.submit(print, "unfinished", end="").result()
    """)
    assert sorted(result.stdout.splitlines()) == [*sorted([c * 300 for c in "abcd"] * 200), "unfinished"]
    assert sorted(result.stderr.split()) == list("abcd")


def test_another_python_version_is_named_with_its_host(anywhere):
    # The same interpreter, made to claim an older version: the machine may have no other.
    pretender = anywhere.path.with_name("site") / "sitecustomize.py"
    pretender.parent.mkdir()
    pretender.write_text(
        "import sys, sos_exec.engine.calls.preparation as module, types\n"
        "module.sys = types.SimpleNamespace(version_info=(3, 2))\n"
    )
    anywhere.python(f"""
        from sos_exec import Executor
        with Executor(HOSTS, prolog="export PYTHONPATH={pretender.parent}") as pool:
            with raises(RuntimeError, "Python 3.2, but the caller runs 3.{sys.version_info[1]}") as caught:
                pool.submit(abs, 1).result()
        assert str(caught[0]).split()[0] in ("localhost", "node2", "node3")
    """)
