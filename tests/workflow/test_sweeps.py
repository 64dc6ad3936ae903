"""Cross products, ranges, tables and generators."""

import sys

import pytest

TABLE_STUDY = "parameters: {{table: {}}}\nsteps: {{s: {{cmd: $(GRID_SIZE)|$(RATE)}}}}"
ROWS = ["10|0.50", "020|1e-3"]


def test_blocks_are_crossed_with_one_another(commands, write):
    write("T\nx\ny\n", "rows.csv")
    found = commands("""
        parameters:
          zip: {A: [1, 2], B: {values: [p, q], label: b%%}}
          cross: {C: [3, 4], UNUSED: [5, 6]}
          table: rows.csv
        steps: {s: {cmd: $(A)$(B)$(C)$(T)}}
    """)
    assert list(found.values()) == [f"{row}{c}{t}" for row in ("1p", "2q") for c in "34" for t in "xy"]
    assert next(iter(found)) == "s_A.1.bp.C.3.T.x"


@pytest.mark.parametrize(
    ("bounds", "values"),
    [
        ("from: 1, to: $(N)", "1 2 3"),
        ("from: 0, to: 0.3, step: 0.1", "0.0 0.1 0.2 0.3"),
        ("from: 1, to: -1.5, step: -1", "1 0 -1"),
        ("from: 08, to: 10", "08 09 10"),
        ("from: 1, to: 10, factor: 2", "1 2 4 8"),
        ("from: 1e-1, to: 1e-3, factor: 0.1", "0.1 0.01 0.001"),
    ],
)
def test_ranges(commands, bounds, values):
    found = commands(
        "env: {variables: {N: 3}}\n"
        f"parameters: {{cross: {{X: {{{bounds}}}}}}}\nsteps: {{s: {{cmd: $(X)}}}}"
    )
    assert " ".join(found.values()) == values


@pytest.mark.parametrize(
    "content",
    [
        b"GRID_SIZE,RATE\n10,0.50\n020,1e-3",
        b"\xef\xbb\xbfGRID_SIZE,RATE\r\n10,0.50\r\n020,1e-3\r\n",
        b"GRID_SIZE\tRATE\r10\t0.50\r020\t1e-3\r",
        b"sep=;\nGRID_SIZE;RATE;note\n10;0.50;a, b, c, d\n020;1e-3\n",
        b'"Grid Size", "rate" ,,\n\n "10" , 0.50 ,,\n,,,\n020,"1e-3",,\n,,,\n',
        b"Runs for May, second try, final\n\n,GRID_SIZE,RATE\n,10,0.50\n,020,1e-3\n",
        b"GRID_SIZE,RATE\n10,0.50\n# the second file\nGRID_SIZE,RATE\n020,1e-3\n",
    ],
)
def test_tables_as_spreadsheets_save_them(commands, tmp_path, content):
    (tmp_path / "rows.csv").write_bytes(content)
    assert commands(TABLE_STUDY.format("rows.csv")) == dict(
        zip(["s_GRID_SIZE.10.RATE.0.50", "s_GRID_SIZE.020.RATE.1e-3"], ROWS, strict=True)
    )


def test_an_ambiguous_table_needs_a_word_from_the_user(commands, mistakes, tmp_path):
    (tmp_path / "rows.csv").write_bytes("GRID_SIZE;RATE\né;1.000,5\n".encode("cp1252"))
    assert "'encoding'" in mistakes(TABLE_STUDY.format("rows.csv"))
    assert "rows.csv:2: 'RATE' holds 1.000,5" in mistakes(
        TABLE_STUDY.format("{file: rows.csv, encoding: cp1252}")
    )
    for mark, expected in ((",", "é|1000.5"), (".", "é|1.000,5")):
        found = commands(TABLE_STUDY.format(f"{{file: rows.csv, encoding: cp1252, decimal: '{mark}'}}"))
        assert list(found.values()) == [expected]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "needs a header"),
        ("GRID_SIZE,RATE\n", "needs a header"),
        ("1,2\n3,4\n", ":1: the first row must name"),
        ("a,b\n3,4\n", "no step uses any of $(a), $(b)"),
        ("RATE,RATE\n3,4\n", "two columns"),
        ("GRID_SIZE,RATE\n1,2\n1,2,5\n", ":3: this row has more cells"),
        ("GRID_SIZE,RATE\n1,2\n1\n", ":3: 'RATE' is missing"),
        ('GRID_SIZE,RATE\n1,"2\n3,4\n', ":2: a quote opens"),
        ("GRID_SIZE,RATE\na,2\nb,3\nTotal,5\n", ":4: this row adds up the others"),
        ("GRID_SIZE,RATE\n1,#DIV/0!\n", ":2: 'RATE' holds the spreadsheet's error"),
    ],
)
def test_a_faulty_table_is_refused(mistakes, write, content, words):
    write(content, "rows.csv")
    assert words in mistakes(TABLE_STUDY.format("rows.csv"))


def test_doubtful_rows_are_warned_of(plan_of, write):
    write("GRID_SIZE,RATE\n,m/s\n1,2\n3,4\n", "rows.csv")
    units, empty = plan_of(TABLE_STUDY.format("rows.csv")).warnings
    assert "rows.csv:2: warning: this row has words" in units and "'GRID_SIZE' is empty" in empty


def test_a_spec_as_windows_saves_it(sos, tmp_path, out):
    (tmp_path / "study.yaml").write_bytes(
        b"\xef\xbb\xbfsteps:\r\n  s:\r\n    cmd: |\r\n      echo \xc3\xa9 > f\r\n\r\n"
    )
    sos(
        "run", "study", "-o", "out", "-j", "1", env={"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    )
    assert (out / "s" / "f").read_bytes() == "é\n".encode()


def test_a_generator_gets_maestros_interface_without_maestro(commands, write, tmp_path, capsys):
    write("STEP = 10", "tools/neighbour.py")
    write(
        """
        import maestrowf.datastructures.core
        from maestrowf.datastructures.core import ParameterGenerator, StudyEnvironment
        from maestrowf.datastructures.environment import Variable
        from neighbour import STEP

        def get_custom_generator(env, **kwargs):
            assert ParameterGenerator.__module__.startswith("sos_exec") and isinstance(env, StudyEnvironment)
            assert env.find("NOTHING") is None and env.find("LATER").value == "$(ADDED)!"
            print("chatter")
            open(kwargs["OUTPUT_PATH"] + "/notes", "w").close()
            env.add(Variable("ADDED", kwargs["url"]))
            generator = ParameterGenerator()
            generator.add_parameter("X", (STEP * n for n in range(env.find("GRID").value["n"])), name="ex")
            return generator
        """,
        "tools/rows.py",
    )
    before = sys.modules.get("maestrowf")
    found = commands(
        """
        env: {variables: {GRID: {n: 2}, LATER: $(ADDED)!}}
        global.parameters: {X: {values: [replaced], label: X%%}}
        steps: {s: {cmd: $(X.name)=$(X) $(LATER)}}
        """,
        directory="out",
        pgen="tools/rows.py",
        pargs=["url : a:b"],
    )
    assert found == {"s_X.0": "ex=0 a:b!", "s_X.10": "ex=10 a:b!"}
    assert (tmp_path / "out" / "notes").exists() and sys.modules.get("maestrowf") is before
    assert capsys.readouterr() == ("", "chatter\n")


def test_a_failing_generator_is_reported_with_its_line(sos, write, tmp_path):
    write("steps: {s: {cmd: $(X)}}")
    write(
        """
        from maestrowf.datastructures.core import ParameterGenerator
        def get_custom_generator(env, **kwargs):
            generator = ParameterGenerator()
            generator.add_parameter("X", [1, 2])
            generator.add_parameter("Y", [1])
        """,
        "rows.py",
    )
    for command in ("check", "run"):
        stderr = sos(command, "study.yaml", "--pgen", "rows.py", status=2).stderr
        assert "rows.py:5: " in stderr and "'Y' has 1 value" in stderr and "Traceback" not in stderr
    assert "--pgen" in sos("run", "study.yaml", "--pargs", "a:b", status=2).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["rows.py", "study.yaml"]


@pytest.mark.parametrize("cell", ["1,234.5", "1,234,567", "2.000", "1.234.567"])
def test_a_number_that_a_decimal_comma_does_not_explain_is_refused(mistakes, write, cell):
    write(f"GRID_SIZE;RATE\n0.125;0,5\n1;{cell}\n", "rows.csv")
    assert f"rows.csv:3: 'RATE' holds {cell}," in mistakes(
        TABLE_STUDY.format("{file: rows.csv, decimal: ','}")
    )


def test_slips_that_would_quietly_change_a_sweep_get_a_warning(plan_of):
    unused, literal = plan_of("""
        parameters:
          cross:
            SEED: [1, 2]
            FILE: [$(SPECROOT)/a, $(SPECROOT)/b, $(date)]
        steps: {s: {cmd: solve $(FILE) $SEED}}
    """).warnings
    assert unused.startswith("study.yaml:3: warning: no step mentions $(SEED)")
    assert literal.startswith("study.yaml:4: warning: $(SPECROOT) in a parameter's value is left")
