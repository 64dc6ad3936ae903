"""The link's logic, with no sockets: seeded loss, repeats and delays, and a fuzzed decoder."""

import marshal
import random
import sys

import pytest

from sos_exec.engine.blobs import BlobWriter
from sos_exec.engine.remote.stream import BATCH, HEAD, HEADER, PIECE, ProtocolError, Stream
from tests.support.shell import ROOT

CUT, WINDOW = 200, 2000


def blob(data):
    writer = BlobWriter()
    writer.write(data)
    return writer.finish()


class End:
    def __init__(self):
        self.wire, self.sent, self.received = [], [], []
        self.stream = Stream(
            lambda header, payload: self.wire.append(header + payload),
            lambda message, blobs: self.received.append((message, [bytes(b.view()) for b in blobs])),
            lambda note: None,
            cut=CUT,
            window=WINDOW,
        )

    def say(self, rng):
        message = (len(self.sent), rng.randbytes(rng.choice([0, 5, 5, 90, CUT - 17, CUT, 3 * CUT])))
        contents = [rng.randbytes(rng.choice([0, 1, CUT, 2500])) for _ in range(rng.choice([0, 0, 0, 1, 3]))]
        self.sent.append((message, contents))
        self.stream.put(message, [blob(data) for data in contents])


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_messages_arrive_in_order_exactly_once_whatever_the_carrier_does(first_seed):
    for seed in range(first_seed, first_seed + 50):
        rng, ends = random.Random(seed), (End(), End())
        loss = rng.choice([0, 0.1, 0.5])
        for _ in range(400):
            one, other = rng.sample(ends, 2)
            action = rng.random()
            if action < 0.1:
                one.say(rng)
            elif action < 0.25:
                one.stream.flush()
            elif action < 0.28:
                one.stream.replay()
            elif one.wire:
                at = rng.choice([0, 0, rng.randrange(len(one.wire))])
                frame = one.wire[at] if rng.random() < 0.1 else one.wire.pop(at)
                assert len(frame) <= HEADER.size + CUT + 5
                if rng.random() >= loss:
                    other.stream.receive(frame)
            assert other.received == one.sent[: len(other.received)], seed
        for end in ends:  # one reconnection, after which nothing is lost
            end.wire.clear()
            end.stream.replay()
            end.stream.flush()
        while any(end.wire for end in ends):
            one, other = rng.sample(ends, 2)
            if one.wire:
                other.stream.receive(one.wire.pop(0))
        assert [end.received for end in ends] == [end.sent for end in reversed(ends)], seed


def test_a_reader_that_takes_nothing_is_sent_one_window_and_no_more():
    sender, reader = End(), End()
    sender.stream.put(("large",), [blob(bytes(100 * WINDOW))])
    for _ in range(3):
        sender.stream.flush()
    assert WINDOW / 4 < sum(map(len, sender.wire)) <= WINDOW + CUT
    while sender.wire:
        reader.stream.receive(sender.wire.pop(0))
        while reader.wire:
            sender.stream.receive(reader.wire.pop(0))
    assert reader.received == [(("large",), [bytes(100 * WINDOW)])]


def test_small_messages_share_a_frame_and_are_copied_when_put():
    sender, reader, items = End(), End(), []
    for number in range(3):
        items.append(number)
        sender.stream.put((items,))
    sender.stream.flush()
    [frame] = sender.wire
    reader.stream.receive(frame)
    assert [message for message, _ in reader.received] == [([0],), ([0, 1],), ([0, 1, 2],)]


def frame(kind, value, number=0, acknowledged=0):
    return HEADER.pack(kind, number, acknowledged) + marshal.dumps(value)


@pytest.mark.parametrize(
    "frames",
    [
        [b"short"],
        [frame(99, [])],
        [frame(BATCH, "no list")],
        [frame(BATCH, [7])],
        [frame(BATCH, [marshal.dumps(["no tuple"])])],
        [frame(BATCH, [], acknowledged=1)],
        [frame(BATCH, [], number=10**9)],
        [frame(PIECE, b"")],
        [frame(HEAD, [5, -1])],
        [frame(HEAD, [2]), frame(PIECE, b"too long", number=1)],
        [frame(HEAD, [2]), frame(BATCH, [], number=1)],
    ],
)
def test_nonsense_is_refused(frames):
    end = End()
    for harmless in frames[:-1]:
        end.stream.receive(harmless)
    with pytest.raises(ProtocolError):
        end.stream.receive(frames[-1])
    assert not end.received


def fuzz(seeds):
    """Damaged frames give ProtocolError or a message, and never another exception. Returns the refusals."""
    refused = 0
    for seed in range(seeds):
        rng, sender, reader = random.Random(seed), End(), End()
        for _ in range(4):
            sender.say(rng)
        sender.stream.flush()
        victim = bytearray(sender.wire[at := rng.randrange(len(sender.wire))])
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(min(len(victim), rng.choice([40, 400])) + 1)
            victim[start : start + rng.choice([0, 1, 1, 1, 4, 400])] = rng.randbytes(
                rng.choice([0, 1, 1, 1, 4])
            )
        sender.wire[at] = bytes(victim)
        try:
            for data in sender.wire:
                reader.stream.receive(data)
        except ProtocolError:
            refused += 1
    return refused


def test_the_decoder_survives_damaged_frames(shell):
    # A damaged length can ask marshal for gigabytes, which must not be granted here.
    code = (
        "import resource; from tests.remote.test_stream import fuzz; "
        "resource.setrlimit(resource.RLIMIT_AS, (400 << 20,) * 2); print(fuzz(3000))"
    )
    assert 1000 < int(shell.run([sys.executable, "-c", code], cwd=ROOT).stdout) < 3000
