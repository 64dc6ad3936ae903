import pytest

from sos_exec.core.errors import InputError
from sos_exec.systems.config import load_config

OWN = """\
systems:
  big: {type: slurm, bank: lab, walltime: 1:30:00}
  old: {type: pbs, queue: long}
dispatch:
  "*": {system: big}
"""


def test_the_extra_file_is_laid_over_the_users_own(home, tmp_path):
    home.mkdir()
    (home / "config.yaml").write_text(OWN)
    extra = tmp_path / "extra.yaml"
    extra.write_text(
        "systems:\n  big:\n    bank: 010\n  old: {type: sge}\ndispatch:\n  blast*: {system: old}\n"
    )
    config = load_config(str(extra))
    assert config.systems == {
        "big": {"type": "slurm", "bank": "010", "walltime": "1:30:00"},
        "old": {"type": "sge"},
    }
    assert list(config.dispatch) == ["blast*", "*"]
    assert config.where("systems", "big", "bank") == f"{extra}:3"
    assert config.where("systems", "big", "walltime") == f"{home}/config.yaml:2"


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "a").write_text(OWN)
    (tmp_path / "b").write_bytes(b"\xef\xbb\xbf" + OWN.replace("\n", "\r\n\r\n").encode())
    assert load_config(str(tmp_path / "a")).systems == load_config(str(tmp_path / "b")).systems != {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nsytems: {}", r"c:2: unknown key 'sytems'.*'systems'"),
        ("systems: [a]", r"c:1: 'systems' must be a mapping"),
        ("systems:\n  big: slurm", r"c:2: 'big' must be a mapping"),
        ("dispatcher: [a]", r"c:1: 'dispatcher' must be"),
        ("- a", r"c:1: the configuration must be a mapping"),
        ("systems:\n\ta: b", r"c:2: .*not tabs"),
    ],
)
def test_mistakes_have_their_line(tmp_path, text, message):
    (tmp_path / "c").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(str(tmp_path / "c"))


def test_a_missing_or_misnamed_file_is_not_passed_over(home):
    with pytest.raises(InputError, match="nope: cannot be read"):
        load_config("nope")
    home.mkdir()
    (home / "config.yml").write_text(OWN)
    with pytest.raises(InputError, match=r"rename it to config\.yaml"):
        load_config()
