import pytest

from sos_exec.core import units
from sos_exec.core.errors import InputError
from sos_exec.core.words import did_you_mean


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("4H", 14400),
        (" 1.5 min ", 90),
        ("1h30m", 5400),
        ("250ms", 0.25),
        ("2d", 172800),
        ("30:00", 1800),
        ("1:30:00", 5400),
        ("100:00:00", 360000),
        ("1-2", 93600),
        ("1-02:03", 93780),
        ("1-02:03:04", 93784),
    ],
)
def test_a_time_with_units_means_the_same_for_timeouts_and_walltimes(text, seconds):
    assert units.parse_duration(text) == units.parse_walltime(text) == seconds


@pytest.mark.parametrize("value", ["30", 30, 30.0])
def test_a_bare_number_is_seconds_for_a_timeout_and_minutes_for_a_walltime(value):
    assert (units.parse_duration(value), units.parse_walltime(value)) == (30, 1800)


@pytest.mark.parametrize(
    "value",
    [
        "",
        "soon",
        "-5",
        -5,
        "1h30",
        "1:2:3:4",
        "5x",
        "1,5h",
        "nan",
        float("nan"),
        1e999,
        10**400,
        True,
        "9999d",
    ],
)
def test_bad_times_are_refused(value):
    with pytest.raises(InputError, match="time"):
        units.parse_duration(value)


@pytest.mark.parametrize(
    ("text", "size"),
    [("0", 0), ("512B", 512), ("4g", 4 * 10**9), ("4 GB", 4 * 10**9), ("1.5Ki", 1536), ("2MiB", 2 * 2**20)],
)
def test_sizes(text, size):
    assert units.parse_size(text) == size


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (4000, "needs a unit: write 4000M"),
        ("4,5G", "not a size"),
        ("-1G", "not a size"),
        ("9999P", "check its"),
    ],
)
def test_bad_sizes_are_refused(value, message):
    with pytest.raises(InputError, match=message):
        units.parse_size(value)


def test_formats_round_into_the_next_unit():
    times = [0, 0.25, 0.9999, 4.24, 59.7, 187, 3599.9, 7500, 273600]
    assert " ".join(map(units.format_duration, times)) == "0s 250ms 1s 4.2s 1m00s 3m07s 1h00m 2h05m 3d04h"
    assert " ".join(map(units.format_size, [0, 999, 999_999, 4 * 10**9])) == "0B 999B 1MB 4GB"
    assert units.format_clock(360000.2) == "100:00:01"


def test_only_a_near_word_is_suggested():
    assert did_you_mean("DEPEND", ["cmd", "depends"]) == " (did you mean 'depends'?)"
    assert did_you_mean("zzz", ["cmd", "depends"]) == ""
