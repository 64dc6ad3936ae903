"""Tasks and callers that do what they legally may, and would upset a simpler pool."""


def test_ctrl_c_at_any_moment_leaves_the_pool_usable(here):
    here.python("""
        import concurrent.futures as cf, random, signal
        from sos_exec import Executor
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        rng = random.Random(0)
        with Executor(HOSTS) as pool:
            held = [pool.submit(abs, i) for i in range(2000)]
            assert list(pool.map(abs, [-1])) == [1] and cf.wait(held).done
            actions = [lambda: cf.wait(held), lambda: [future.done() for future in held],
                       lambda: pool.submit(abs, 1).result(), lambda: list(pool.map(abs, [1] * 300))]
            for round in range(120):
                try:
                    signal.setitimer(signal.ITIMER_REAL, rng.uniform(0.0002, 0.003))
                    deadline = time.monotonic() + 0.1  # the exception is dropped if it lands in a finaliser
                    while time.monotonic() < deadline:
                        actions[round % 4]()
                except KeyboardInterrupt:
                    pass
                assert cf.wait([pool.submit(abs, -round)], timeout=30).done.pop().result() == round
    """)


def test_a_running_map_ends_when_its_pool_cancels(here):
    here.python("""
        import concurrent.futures as cf
        from sos_exec import Executor
        pool = Executor(HOSTS)
        results = pool.map(time.sleep, [0.06] * 1000)
        next(results)
        pool.shutdown(cancel_futures=True)
        with raises(cf.CancelledError):
            list(results)
    """)


def test_a_reloaded_module_is_never_stale_however_it_is_reached(here):
    here.python("""
        import functools, importlib
        from sos_exec import Executor
        text = "def f(): return {0}\\nclass K:\\n    def m(self): return {0}"
        open("mod.py", "w").write(text.format(1))
        import mod
        with Executor(HOSTS) as pool:
            for version in (1, 22, 333):
                open("mod.py", "w").write(text.format(version))
                importlib.reload(mod)
                ways = [lambda: mod.f(), functools.partial(mod.f), mod.K().m] * 4
                assert {future.result() for future in list(map(pool.submit, ways))} == {version}
    """)


def test_a_table_is_loaded_once_only_if_no_call_can_change_it(here):
    here.python("""
        import dataclasses, functools
        from sos_exec import Executor
        from sos_exec.engine.calls.captures import Captures
        flat, rows = {i: str(i) for i in range(100)}, [[0], [0]]
        lists, grid = {0: [0], 1: [0]}, [(0,) * 100] * 100
        class Counter:
            count = 0
        def bump(_):
            Counter.count += 1
            return Counter.count
        def poke(i):
            rows[i % 2][0] += 1
            return rows[i % 2][0]
        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        readers = [lambda i: flat[i % 100], lambda i: flat.get(i), lambda i: i in flat,
                   lambda i: lists[i][0], lambda i: grid[i][0]]
        @dataclasses.dataclass(frozen=True)
        class Point:
            x: int
        class Sum:
            total = 0
            def add(self, value):
                self.total += value
        def boxed(i):
            box = Sum()
            box.value = helper(flat[i])
        helper = lambda value: value
        readers += [lambda i: list(map(helper, [Point(i), Sum().add(i)]))]
        readers += [boxed] * (sys.version_info >= (3, 11))
        writers = [lambda i: flat.pop(i), lambda i: rows[i].append(1), lambda i: print(flat), poke, bump,
                   lambda i: [row.clear() for row in rows], lambda i: (flat[i], [flat.clear() for _ in "a"])]
        assert all(Captures(each).reusable for each in readers)
        assert not any(Captures(each).reusable for each in writers)
        with Executor(HOSTS) as pool:
            assert set(pool.map(poke, range(500))) == set(pool.map(bump, range(500))) == {1}
            assert pool.submit(readers[0], 1).result() == "1"
            flat[1] = "changed"
            assert pool.submit(readers[0], 1).result() == "changed"
            assert pool.submit(fibonacci, 80).result() == 23416728348467685
    """)


def test_a_class_keeps_what_the_initializer_set_and_nothing_that_a_call_did(here):
    here.python("""
        from sos_exec import Executor
        class Model:
            weights = None
        def load():
            Model.weights = 7
        def use(model):
            seen = model.weights, hasattr(model, "note")
            type(model).weights = type(model).note = 0
            return seen
        with Executor(HOSTS, initializer=load) as pool:
            assert set(pool.map(use, [Model()] * 200)) == {(7, False)}
    """)


def test_no_call_sees_what_another_has_set_on_a_class(here):
    here.python("""
        from sos_exec import Executor
        class Inner:
            count = 0
            def bump(self):
                type(self).count += 1
                return self.count
        class Outer:
            spare = 1
            def bump(self):
                return Inner().bump()
        class Caching:
            @classmethod
            def first(cls, value):
                if not hasattr(cls, "cache"):
                    cls.cache = value
                return cls.cache
        with Executor(HOSTS) as pool:
            assert set(pool.map(lambda _: Inner().bump(), range(2000))) == {1}
            assert set(pool.map(lambda _: Outer().bump(), range(2000))) == {1}
            assert list(pool.map(Caching.first, range(200))) == list(range(200))
            assert set(pool.map(lambda _: hasattr(Outer, "spare"), range(200))) == {True}
            del Outer.spare
            assert set(pool.map(lambda _: hasattr(Outer, "spare"), range(200))) == {False}
    """)


def test_many_calls_with_one_large_array_hold_one_copy(here):
    here.python("""
        import numpy
        from sos_exec import Executor
        def add(left, right, i):
            await_file("gate")
            left += i
            return left[7] + right[7]
        array = numpy.zeros(1_000_000)
        with Executor(HOSTS) as pool:
            futures = [pool.submit(add, array, array.copy(), i) for i in range(20)]
            array[7] = 100
            futures.append(pool.submit(add, array, array.copy(), 0))
            paths = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in range(200)]
            assert sum("memfd:sos-exec " in path for path in paths) <= 4
            touch("gate")
            assert [future.result() for future in futures] == [*range(20), 200]
    """)


def test_tasks_that_fork_catch_signals_or_close_streams(here):
    result = here.python("""
        import asyncio, signal
        from sos_exec import Executor, TaskTimeout, futures
        def forks(i):
            if pid := os.fork():
                os.waitpid(pid, 0)
                return i
            return "the copy"
        def checkpoints():
            caught = []
            signal.signal(signal.SIGTERM, lambda *_: caught.append(1))
            until(lambda: caught)
            return "half done"
        def in_a_loop(depth):
            async def main():
                return futures.submit(in_a_loop, depth - 1).result() if depth else "deep"
            return asyncio.run(main())
        class Exits:
            def __reduce__(self):
                return sys.exit, (4,)
        with Executor(1) as pool:
            assert list(pool.map(forks, range(40))) == list(range(40))
            assert type(pool.options(timeout=0.5).submit(checkpoints).exception()) is TaskTimeout
            assert pool.submit(in_a_loop, 2).result() == "deep"
            assert pool.submit(Exits).exception().code == 4
            pool.submit(lambda: sys.stdout.close()).result()
            pool.submit(print, "still here").result()
            pool.submit(lambda: sys.__dict__.update(cache=b"x" * 300_000_000)).result()
            assert pool.options(mem="150M").submit(time.sleep, 0.3).result() is None
    """)
    assert result.stdout == "still here\n"


def test_a_failed_parent_does_not_wait_for_children_that_have_not_started(here):
    here.python("""
        from sos_exec import Executor, futures
        def child():
            touch("started")
            time.sleep(0.2)
        def parent():
            for _ in range(1000):
                futures.submit(child)
            await_file("started")
            raise KeyError
        with Executor(HOSTS) as pool:
            assert type(pool.submit(parent).exception()) is KeyError
        assert os.path.getsize("started") < 100
    """)


def test_a_blocked_stdout_does_not_stop_the_master(here):
    here.python("""
        from sos_exec import Executor, TaskTimeout
        class Blocked:
            def write(self, text):
                await_file("gate")
        def speak():
            print("hello")
            time.sleep(600)
        sys.stdout, stdout = Blocked(), sys.stdout
        with Executor(HOSTS) as pool:
            assert type(pool.options(timeout=0.5).submit(speak).exception(30)) is TaskTimeout
            touch("gate")
        sys.stdout = stdout
    """)


def test_executors_in_a_program(here):
    unguarded = "from sos_exec import Executor\nwith Executor(1) as pool: pool.submit(abs, 1).result()"
    assert "if __name__ == '__main__'" in here.program(unguarded, status=1).stderr
    here.program("""
        import collections
        from sos_exec import Executor
        if __name__ == "__main__":
            Name = collections.namedtuple("Name", "text")
            pool = Executor()
            pool.submit(lambda name: (time.sleep(0.3), touch(name.text)), Name("late"))
    """)
    assert here.path.with_name("late").exists()


def test_a_programs_garbage_is_collected_at_its_exit(here):
    result = here.program("""
        class Cyclic:
            def __del__(self, write=os.write):
                write(1, b"collected")
        if __name__ == "__main__":
            one = Cyclic()
            one.itself = one
            del one
    """)
    assert result.stdout == "collected"
