import os
import random
import re

import pytest

from sos_exec.core.errors import InputError
from sos_exec.hosts.host import Host
from sos_exec.hosts.local import is_local
from sos_exec.hosts.parse import parse_hosts
from sos_exec.hosts.ranges import expand_hostlist
from tests.support.shell import ROOT


@pytest.fixture(autouse=True)
def _in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def slots(*words):
    return [(host.name, host.slots) for host in parse_hosts(words)]


def hostfile(content):
    with open("hosts", "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
    return "@hosts"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("4", [("localhost", 4)]),
        ("4 lab:4", [("localhost", 4), ("lab", 4)]),
        ("n1 n2", [("n1", None), ("n2", None)]),
        ("n1:4 n3:4 N3:4", [("n1", 4), ("n3", 8)]),
        ("a b a c:3", [("a", 2), ("b", 1), ("c", 3)]),
        ("n[09-10]:8", [("n09", 8), ("n10", 8)]),
        ("n[1,3]:2,b:2,", [("n1", 2), ("n3", 2), ("b", 2)]),
        ("[2001:db8::1]:2 2001:db8::2", [("2001:db8::1", 2), ("2001:db8::2", None)]),
        ("192.0.2.[1-2]:3", [("192.0.2.1", 3), ("192.0.2.2", 3)]),
        ("localhost:0 n1", [("localhost", 0), ("n1", None)]),
        ("2 127.0.0.1:1 [::1]:2", [("localhost", 5)]),
    ],
)
def test_words_mean_the_same_apart_or_in_one_string(words, expected):
    assert slots(*words.split()) == slots(words) == expected


def test_a_user_is_kept():
    assert parse_hosts(["me@example.org@lab:4"]) == [Host("lab", 4, "me@example.org")]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "names no host"),
        ("0", "no slots"),
        ("-1", "not a host"),
        ("1.5", "not a host"),
        ("4:2", "not a host"),
        ("-oProxyCommand=x", "not a host"),
        ("-l@lab", "not a user"),
        ("lab:four", "whole number"),
        ("lab:", "whole number"),
        ("lab:22:4", "port belongs in"),
        ("lab:99999", "at most 10,000 slots"),
        ("n[4-1]", "write 1-4"),
        ("n[1-4", "brackets"),
        ("n[a-c]", "not a range"),
        ("n[1-999999999999]", "more than 100,000 hosts"),
        ("n[1-999][1-999][1-999]", "more than 100,000 hosts"),
        ("lab lab:4", "with and without a count"),
        ("a@lab:1 b@lab:1", "different users"),
        ("@missing", "cannot read the host file 'missing'"),
        ("@/dev/zero", "not plain text"),
    ],
)
def test_bad_words_are_explained(words, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_hosts(words.split())


def test_a_word_that_names_a_file_gets_a_hint():
    hostfile("n1")
    with pytest.raises(InputError, match="write -j @hosts"):
        parse_hosts(["hosts"])
    assert slots("hosts,") == [("hosts", None)]


@pytest.mark.parametrize(
    "line",
    [
        *("h 4", "h=4", "h:4", "h\t4", "  h 4  # rack 12", "h worker=4", "h X 4", "h 4 3 2", "h:2 h:2"),
        *("h slots=4 max=9", "h SLOTS = 4", "h max_slots=4", "h np=4", "h:4 ifhn=x", "h 4 all.q@h UNDEFINED"),
        *("h h h h", "h\nh\n\nh\nh", "h 2\nh 2", "# it's 3\nh 4", "\ufeffh 4\r\n", "h\u00a04", "h 2\rh 2"),
    ],
)
def test_every_way_to_write_four_slots(line):
    assert slots(hostfile(line)) == [("h", 4)]


def test_each_file_is_its_own_list():
    assert slots(hostfile("a\na\nb\n"), "c") == [("a", 2), ("b", 1), ("c", None)]


def test_a_comment_may_be_in_any_encoding():
    assert slots(hostfile(b"# caf\xe9\nh # rack 12\n")) == [("h", None)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb slot=4", "hosts:2: 'b slot=4': unknown setting 'slot' (did you mean 'slots'?)"),
        ("a\npython=/bin/python", "hosts:2: 'python=/bin/python': python= must follow a host"),
        ("a prolog='module load", "not closed"),
        ("a prolog=module load gcc", "quotation marks"),
        ("a workdir=/scratch/run#2", "# would cut this value short"),
        ("a prolog= python=/bin/python", "needs a value"),
        ("a mem=4", "needs a unit"),
        ("a:2 slots=4", "set twice"),
        ("a port=2222", "~/.ssh/config"),
        ("n1 n2 4", "unclear which hosts"),
        ("a,4\nb,8", "write a:4"),
        ("a python=x\na python=y", "two values for python"),
        ("@other", "cannot include another"),
        ("\x1b[32mnode1\x1b[0m", "colour codes"),
        ("# nothing\n", "names no host"),
        ("a 4".encode("utf-16"), "save the host file as UTF-8"),
    ],
)
def test_bad_files_are_explained(content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_hosts([hostfile(content)])


def test_the_samples_mean_what_they_say():
    found = {
        path.name: [host.slots for host in parse_hosts([f"@{path}"])] for path in ROOT.glob("hostfiles/*")
    }
    assert found == {
        "lab": [4, None, 8, 8, 8, 16],
        "scoop": [4, 8, None],
        "openmpi": [4, 8, 2],
        "mpich": [4, 8, 2],
        "pbs": [2, 3, 1],
        "sge": [4, 8],
    }
    assert parse_hosts([f"@{ROOT}/hostfiles/lab"])[-1] == Host(
        "gpu1", 16, "guest", "/opt/env/bin/python", "module load cuda", "/scratch/guest", 64 * 10**9, 2
    )


@pytest.mark.parametrize("hostlist", ["n[8-11]", "n[008-011,5],gpu3", "r[1-2]n[01-02]", "a,a,b[1-2]"])
def test_ranges_expand_as_slurm_expands_them(batch_cluster, hostlist):
    theirs = batch_cluster.head.run(["scontrol", "show", "hostnames", hostlist]).stdout.split()
    assert expand_hostlist(hostlist) == theirs


def test_this_machine_is_known_by_name_unless_another_user_is_meant():
    assert is_local(Host(os.uname().nodename.upper()))
    assert not is_local(Host("localhost", user="somebody-else"))
    assert not is_local(Host("192.0.2.1"))


def test_a_host_knows_its_full_name_and_address_but_not_a_namesake(private_cluster):
    with open(private_cluster.state / "etc/hosts", "a") as file:
        file.write("10.77.0.1 node1.here.test\n10.77.0.2 node1.there.test\n")
    result = private_cluster.head.python(
        "from sos_exec.hosts.local import Host, is_local\n"
        "names = 'node1 node1.here.test 10.77.0.1 node1.there.test node1.nowhere.test node2 10.77.0.2'\n"
        "print(*(name for name in names.split() if is_local(Host(name))))"
    )
    assert result.stdout.split() == ["node1", "node1.here.test", "10.77.0.1"]


PIECES = [
    *"ab0149:[]-,.@=#'\" \t\n\r\\%/_~\0\u0663\u00b2\udcff\ufeff",
    *("node", "::", "[1-3]", "[01-02]", ":4", " 4", " slots=", " user=", " mem=", "G", " gpus=", "9" * 5000),
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SOS_TEST_FUZZ_SEEDS", "2"))))
def test_any_text_gives_sound_hosts_or_a_message(seed):
    rng = random.Random(seed)
    accepted = 0
    for _ in range(2000):
        text = "".join(rng.choices(PIECES, k=rng.randint(1, 8)))
        in_file = rng.random() < 0.5
        word = hostfile(f"n{text}".encode(errors="surrogateescape")) if in_file else text
        try:
            hosts = parse_hosts([word])
        except InputError as error:
            assert len(str(error)) < 1000
            continue
        accepted += 1
        assert len({host.name.lower() for host in hosts}) == len(hosts)
        assert all(re.fullmatch(r"[\w:][\w.:%+-]*", host.name) for host in hosts), text
        written = [
            (f"{host.user}@" if host.user else "")
            + (f"[{host.name}]" if ":" in host.name else host.name)
            + ("," if host.slots is None else f":{host.slots}")
            for host in hosts
        ]
        assert [host[:3] for host in parse_hosts(written)] == [host[:3] for host in hosts], text
    assert accepted > 100
