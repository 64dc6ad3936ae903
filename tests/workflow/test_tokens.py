import os
import random

import pytest

from sos_exec.core.errors import InputError
from sos_exec.workflow.launch import Launch, fill_launches, find_launches
from sos_exec.workflow.tokens import Template

CASES = int(os.environ.get("SOS_TEST_MUTATIONS", 10_000))


@pytest.mark.parametrize(
    ("brackets", "expected"),
    [
        ("", Launch()),
        ("[1n,2p]", Launch(1, 2)),
        ("[2p, 1n]", Launch(1, 2)),
        ("[2p]", Launch(None, 2)),
        ("[1,2]", Launch(1, 2)),
        ("[1n,1p,mpirun]", Launch(1, 1, "mpirun")),
        ("[flux run]", Launch(recipe="flux run")),
    ],
)
def test_launcher_forms(brackets, expected):
    assert find_launches(f"$(LAUNCHER){brackets} ./a.out ${{a[0]}}") == [expected]


def test_each_launcher_on_a_line_is_filled_alone():
    line = "$(LAUNCHER)[1p] a ${b[0]} & $(LAUNCHER) c [ x ] & $(LAUNCHER)[3p] d"
    assert fill_launches(line, lambda launch: f"<{launch.ranks}>") == "<1> a ${b[0]} & <None> c [ x ] & <3> d"


def test_fuzzed_launchers_are_sound_or_refused():
    pieces = [
        "$(LAUNCHER)",
        "[",
        "]",
        ",",
        " ",
        "\n",
        "0",
        "1",
        "27",
        "9" * 5000,
        "n",
        "p",
        "srun",
        "-",
        "٣",
        "²",
    ]
    accepted = 0
    for seed in range(CASES):
        rng = random.Random(seed)
        text = (
            "$(LAUNCHER)[" + "".join(rng.choices(pieces, k=rng.randint(0, 6))) + rng.choice(["]", "p]", ""])
        )
        try:
            launches = find_launches(text)
        except InputError:
            continue
        accepted += 1
        assert all(0 < (launch.nodes or 1) <= (launch.ranks or 1) and any(launch) for launch in launches[:1])
        assert "$(LAUNCHER)" not in fill_launches(text, lambda launch: "x")
    assert accepted > CASES / 100


def test_fuzzed_text_is_substituted_as_by_plain_replacement():
    values = {"A": "<%s>", "A.label": "<\\1>", "a b": "<{}>", "5%": "<%>", "f(x)": "<f>"}
    pieces = [
        "$",
        "(",
        ")",
        "$(",
        "%",
        "%s",
        "\n",
        " ",
        "\\",
        "{}",
        "B",
        *values,
        *(f"$({name})" for name in values),
    ]
    for seed in range(CASES):
        rng = random.Random(seed)
        text = expected = "".join(rng.choices(pieces, k=rng.randint(0, 12)))
        for name, value in values.items():
            expected = expected.replace(f"$({name})", value)
        assert Template(text, values.get).render(0) == expected, text
        assert (
            Template(text, lambda name: ["", values[name]] if name in values else None).render(1) == expected
        )
