"""What a call sees, and what comes back."""

import pytest


def test_the_scripts_own_classes_come_back_untouched(anywhere):
    anywhere.python("""
        import collections, dataclasses, enum
        from sos_exec import Executor
        SCALE = 2
        class Colour(enum.Enum):
            RED = 1
        Pair = collections.namedtuple("Pair", "left right")
        @dataclasses.dataclass
        class Point:
            x: int
            colour: Colour = Colour.RED
            def scaled(self):
                return Point(self.x * SCALE)
        method = Point.scaled
        with Executor(HOSTS) as pool:
            points = pool.map(Point.scaled, map(Point, range(3000)))
            assert list(points) == [Point(2 * i) for i in range(3000)]
            pair = pool.submit(lambda: Pair(Point(1), Colour.RED)).result()
            assert type(pair) is Pair and type(pair.left) is Point and pair.right is Colour.RED
            assert Point.scaled is method
            SCALE = 3
            assert pool.submit(Point(1).scaled).result() == Point(3) == Point(1).scaled()
            Point.extra = 5
            assert pool.submit(lambda point: point.extra, Point(0)).result() == 5
    """)


def test_a_call_sees_things_as_they_were_at_submit(anywhere):
    anywhere.python("""
        import functools
        from sos_exec import Executor
        level, table = 0, [0]
        def helper():
            return level
        def read(argument=None, default=0):
            return helper(), default
        def closure():
            value = 0
            def change(new):
                nonlocal value
                value = new
            return lambda: value, change
        with Executor(HOSTS) as pool:
            blockers = [pool.submit(await_file, "gate") for _ in range(2)]
            get, change = closure()
            futures = []
            for level in range(5):
                table[0] = level
                change(level)
                read.__defaults__ = (None, level)
                futures.append([pool.submit(read), pool.submit(get), pool.submit(lambda: table[0]),
                                pool.submit(sum, table), pool.submit(functools.partial(sum, table))])
            def reused():
                for table[0] in range(5):
                    yield table
            mapped = pool.map(sum, reused())
            table[0] = 99
            touch("gate")
            assert [[f.result() for f in row] for row in futures] == [[(i, i), i, i, i, i] for i in range(5)]
            assert list(mapped) == list(range(5))
            def helper():
                return "redefined"
            assert pool.submit(read).result()[0] == "redefined"
    """)


def test_calls_cannot_affect_each_other(anywhere):
    anywhere.python("""
        from random import random
        from numpy.random import rand
        from sos_exec import Executor
        seen, count = [], 0
        def grow(items):
            items.append(1)
            return len(items)
        def note(_):
            seen.append(1)
            return len(seen)
        def tally(_):
            global count
            count += 1
            return count
        def into_buffer(value):
            buffer = sys.__dict__.setdefault("buffer", [0])
            buffer[0] = value
            return buffer
        with Executor(HOSTS) as pool:
            assert set(pool.map(grow, [[]] * 3000)) == set(pool.map(note, range(3000))) == {1}
            assert set(pool.map(tally, range(300))) == {1}
            assert {pool.submit(tally, 0).result() for _ in range(9)} == {1}
            assert list(pool.map(into_buffer, range(3000))) == [[i] for i in range(3000)]
            assert len(set(pool.map(lambda _: random(), range(300)))) == 300
            assert len(set(pool.map(lambda _: rand(), range(300)))) == 300
    """)


def test_put_shares_one_copy_and_frees_it(anywhere):
    anywhere.python("""
        import numpy
        from sos_exec import Executor
        def inode(array):
            address = array.ctypes.data
            for line in open("/proc/self/maps"):
                low, high = (int(end, 16) for end in line.split()[0].split("-"))
                if low <= address < high:
                    return os.environ["SOS_EXEC_HOST"], *line.split()[4:6], array.flags.writeable
        def blobs_held():
            paths = [f"/proc/{pid}/fd/{fd}" for pid in ("self", os.getppid()) for fd in range(200)]
            mapped = "memfd:sos-exec " in open("/proc/self/maps").read()
            return mapped or any("memfd:sos-exec " in os.path.realpath(path) for path in paths)
        def spoil(table):
            table["names"].append("x")
            return len(table["names"]), float(table["data"].sum())
        with Executor(HOSTS) as pool:
            handle = pool.put(numpy.arange(1_000_000))
            places = set(pool.map(inode, [handle] * 300))
            assert len(places) == len({place[0] for place in places})
            assert {place[2:] for place in places} == {("/memfd:sos-exec", False)}
            assert pool.submit(lambda: int(handle[-1])).result() == 999_999
            table = pool.put({"names": [], "data": numpy.ones(10)})
            assert {pool.submit(spoil, table).result() for _ in range(6)} == {(1, 10.0)}
            assert pool.submit(blobs_held).result()
            del handle, table
            until(lambda: not blobs_held() and not any(pool.map(lambda _: blobs_held(), range(8))))
    """)


@pytest.mark.parametrize("hard_limit", [256, 4096])
def test_large_values_are_private_and_leave_the_program_its_descriptors(anywhere, hard_limit):
    anywhere.python(f"""
        import resource, numpy
        from sos_exec import Executor
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, {hard_limit}))
        def double(array):
            array *= 2
            return array
        with Executor(HOSTS) as pool:
            held = [pool.put(bytes(200_000)) for _ in range(700)]
            assert os.open(".", os.O_RDONLY) < 256
            assert (max(map(int, os.listdir("/proc/self/fd"))) > 1024) == ({hard_limit} > 1024)
            array = numpy.asfortranarray(numpy.ones((200, 100)))
            futures = [pool.submit(double, array * (n // 2)) for n in range(400)]
            results = [future.result() for future in futures]
            results[0] += 1
            assert [result.mean() for result in results] == [1] + [n // 2 * 2 for n in range(1, 400)]
            text = os.urandom(3_000_000)
            assert pool.submit(bytes.hex, text).result() == text.hex()
            sizes = [400_000, 700_000, 5_000_000] * 3
            assert list(map(len, pool.map(bytes, sizes))) == sizes
    """)


def test_small_arrays_and_numpy_scalars_arrive_as_pickle_would_have_them(here):
    here.python("""
        import pickle
        import numpy as np
        from sos_exec import Executor
        class Tagged(np.ndarray):
            pass
        grid, locked = np.arange(12).reshape(3, 4), np.ones(3)
        locked.flags.writeable = False
        values = [
            *(grid.astype(kind) for kind in ("?", "u1", ">i4", "f2", "c16", "g", "U3", "O", "M8[s]")),
            *(grid.T, grid[:, ::2], grid[:0], np.array(5), np.zeros(2, "i4,f8"), locked),
            np.ma.array(grid, mask=1), np.zeros(2, np.dtype(float, metadata={"unit": "m"})),
            *(np.float64(-0.0), np.float32(0.1), np.float64("nan"), np.int64(-2**63), np.int32(7), np.True_),
        ]
        def traits(value):
            flags, dtype = value.flags, value.dtype
            return type(value), repr(value), dtype, dtype.metadata, flags.writeable, flags.f_contiguous
        with Executor(1) as pool:
            for value, back in zip(values, pool.map(lambda value: value, values)):
                assert traits(back) == traits(pickle.loads(pickle.dumps(value, 5))), value
            assert type(pool.submit(lambda value: value, grid.view(Tagged)).result()) is Tagged
            one, other = pool.submit(lambda pair: pair, [grid, grid]).result()
            assert one is other
    """)


def test_waiting_calls_hold_one_copy_of_a_middling_array(anywhere):
    anywhere.python("""
        import numpy, psutil
        from sos_exec import Executor
        def spoil(array):
            await_file("gate")
            array += 1
            return array
        array = numpy.zeros(25_000)
        with Executor(HOSTS) as pool:
            pool.submit(len, array).result()
            before = psutil.Process().memory_info().rss
            futures = [pool.submit(spoil, array) for _ in range(500)]
            grown = psutil.Process().memory_info().rss - before
            touch("gate")
            assert all((future.result() == 1).all() for future in futures)
        assert grown < 100 * array.nbytes
    """)


def test_the_usual_kinds_of_class_are_defined_once_in_a_worker(here):
    here.python("""
        import collections, dataclasses, enum, functools, typing
        from sos_exec import Executor
        from sos_exec.engine.calls.captures import Captures
        class Typed(typing.NamedTuple):
            size: int = 1
        class Level(enum.IntEnum):
            LOW = 1
        @dataclasses.dataclass(slots=True)
        class Bag:
            items: list = dataclasses.field(default_factory=list)
        class Lazy:
            value = functools.cached_property(lambda self: 1)
        class Form:
            _field_defaults = {}
        Pair = collections.namedtuple("Pair", "a b")
        assert all(Captures(cls).frozen for cls in (Pair, Typed, Level, Bag, Lazy))
        assert not Captures(collections.namedtuple("Leaky", "items", defaults=[[]])).reusable
        def use():
            return Pair(1, 2), Typed(), Level.LOW, Bag(), Lazy().value, len(Form._field_defaults)
        with Executor(1) as pool:
            for name in "ab":
                assert pool.submit(use).result() == use()
                assert pool.submit(lambda form: form._field_defaults, Form).result() == Form._field_defaults
                Form._field_defaults[name] = 1
    """)


def test_a_map_inside_a_task_packs_its_function_once_and_each_call_gets_a_copy(here):
    here.python("""
        from sos_exec import Executor, futures
        def parent():
            packings = []
            class Counter:
                calls = 0
                def __call__(self, item):
                    self.calls += 1
                    return self.calls
                def __getstate__(self):
                    packings.append(1)
                    return {"calls": 0}
            return set(futures.map(Counter(), range(200))), len(packings)
        with Executor(2) as pool:
            assert pool.submit(parent).result() == ({1}, 1)
    """)


def test_a_freed_value_unloads_only_the_functions_that_hold_it(here):
    code = """
        import numpy
        from sos_exec import Executor
        def counter(held):
            calls = []
            return lambda argument: (calls.append(held), len(calls))[1]
        def mapped():
            with open("/proc/self/maps") as maps:
                return maps.read().count("memfd:sos-exec (deleted)")
        if __name__ == "__main__":
            pool = Executor()
            for count in counter(0), counter(bytes(200_000)):
                for number in range(1, 10):
                    assert pool.submit(count, bytes([number]) * 200_000).result() == number
            for hold in (lambda array: array), pool.put:
                assert pool.submit(counter(hold(numpy.ones(500_000))), 0).result() == 1
                while pool.submit(mapped).result():
                    pass
    """
    here.program(code, hosts="1")


def test_instances_of_the_scripts_classes_with_slots_come_back(here):
    here.python("""
        import abc, dataclasses, typing
        from sos_exec import Executor, futures
        T = typing.TypeVar("T")
        class Base(abc.ABC):
            __slots__ = ()
        class Secret(Base):
            __slots__ = ("__value", "__weakref__")
            def __init__(self):
                self.__value = 1
            def __eq__(self, other):
                return self.__value == other.__value
        class Open(Secret):
            pass
        @dataclasses.dataclass(slots=True)
        class Box(typing.Generic[T]):
            item: T = 2
        @dataclasses.dataclass(slots=True, frozen=True)
        class Fixed:
            item: int = 3
        with Executor(2) as pool:
            for cls in Secret, Open, Box, Fixed:
                assert pool.submit(cls).result() == cls() == pool.submit(lambda one: one, cls()).result()
                assert pool.submit(lambda: list(futures.map(lambda _: cls(), "ab"))).result() == [cls()] * 2
    """)


def test_no_state_stays_behind_a_slice_or_on_a_function(here):
    here.python("""
        from sos_exec import Executor, futures
        def check(map):
            rows, by_name = [[0], [0]], {"a": [[0]]}
            def bump(row):
                row[0] += 1
                return row[0]
            def count(function):
                function.calls = getattr(function, "calls", 0) + 1
                return function.calls
            def noting(_):
                return len(vars(noting).setdefault("seen", [])) + 1, vars(noting)["seen"].append(1)
            assert set(map(lambda part: bump(rows[part][0]), [slice(2)] * 9)) == {1}
            assert set(map(lambda part: bump(by_name["a"][part][0]), [slice(2)] * 9)) == {1}
            assert set(map(lambda _: count(bump), range(9))) == {1}
            assert set(map(lambda _, f=lambda: 0: count(f), range(9))) == {1}
            class Holder:
                def method(self):
                    pass
            assert set(map(lambda _: count(Holder.method), range(9))) == {1}
            assert set(map(noting, range(9))) == {(1, None)}
        with Executor(1) as pool:
            check(pool.map)
            pool.submit(check, futures.map).result()
    """)


def test_an_idle_pool_does_not_keep_its_last_map(here):
    here.python("""
        import gc
        from sos_exec import Executor
        def is_held():
            gc.collect()
            return any("memfd:sos-exec " in os.path.realpath(f"/proc/self/fd/{fd}") for fd in range(200))
        with Executor(1) as pool:
            handle = pool.put(bytes(1 << 20))
            assert list(pool.map(lambda i, data=handle: data[i], range(50))) == [0] * 50 and is_held()
            del handle
            until(lambda: not is_held())
    """)
