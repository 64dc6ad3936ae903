"""Real sockets on loopback: who gets in, and the express pipe."""

import contextlib
import os
import pickle
import random
import socket
import time
from types import SimpleNamespace

import pytest
import zmq

from sos_exec.engine.loop import Loop
from sos_exec.engine.remote import hub, uplink
from sos_exec.engine.remote.dial import check_client_keys, dial
from sos_exec.engine.remote.express import ExpressPipe
from sos_exec.engine.remote.hub import Hub, MasterLink
from sos_exec.engine.remote.keys import Keys
from sos_exec.engine.remote.libzmq import Context
from sos_exec.engine.remote.stream import Stream, note_frame
from sos_exec.engine.remote.ticket import Ticket
from tests.remote.test_stream import blob


class Pair:
    """Both ends of a link, on one loop."""

    def __init__(self, stack):
        self.stack, self.loop = stack, Loop()
        stack.callback(self.loop.close)
        self.hub = stack.enter_context(contextlib.closing(Hub(self.loop, "lo", express_pipes=1, fence=600)))
        self.at_master, self.at_agent = [], []
        self.master = MasterLink(self.hub, self.keep(self.at_master), pytest.fail, pytest.fail)
        self.master.route = "127.0.0.1"
        keys = self.hub.keys
        self.ticket = Ticket(
            name="host",
            session=self.master.session,
            addresses=["127.0.0.1"],
            port=self.hub.port,
            master_public=keys.master_public,
            agent_secret=keys.agent_secret,
            fence=600,
            may_tunnel=False,
        )

    def keep(self, messages):
        return lambda message, blobs: messages.append((message, [bytes(each.view()) for each in blobs]))

    def dial(self, **changes):
        ticket = Ticket(**vars(self.ticket) | changes)
        context = Context()
        self.stack.callback(context.close)
        self.stack.callback(check_client_keys(self.loop, context, ticket.master_public).close)
        if line := dial(self.loop, context, ticket):
            self.stack.callback(line.close)
        return line

    def connect(self):
        self.line = self.dial()
        self.agent = uplink.Uplink(self.loop, self.line, self.ticket, self.keep(self.at_agent))
        self.stack.callback(self.agent._drop_express)
        self.wait(lambda: self.master.has_connected)

    def wait(self, condition):
        limit = self.loop.call_later(60, lambda: pytest.fail("timed out"))
        stop = []

        def poke():
            if not stop:
                self.loop.call_later(0.02, poke)

        poke()
        self.loop.run_until(condition)
        stop.append(limit.cancel())


@pytest.fixture
def pair(monkeypatch):
    monkeypatch.setattr(uplink._DeadMansSwitch, "arm", lambda self, seconds: None)  # it would kill pytest
    with contextlib.ExitStack() as stack:
        yield Pair(stack)


@pytest.mark.parametrize("frozen", [False, True])
def test_an_agent_counts_the_fence_from_its_last_word(pair, monkeypatch, frozen):
    pair.connect()
    clock = SimpleNamespace(time=time.time)
    monkeypatch.setattr(uplink, "time", clock)
    began = time.monotonic()
    for eighths in range(9 if frozen else 1, 11):
        clock.monotonic = lambda eighths=eighths: began + pair.ticket.fence * eighths / 8 + eighths
        pair.agent._beat()
    assert bool(pair.agent.ending) == frozen


def test_an_agent_needs_the_runs_key(pair):
    assert pair.dial(agent_secret=Keys.generate().agent_secret) is None
    assert pair.dial() is not None


def test_an_agent_refuses_a_master_whose_client_key_is_not_the_runs(pair):
    assert pair.dial(master_public=Keys.generate().master_public) is None


@pytest.mark.parametrize("mechanism", ["none", "curve client", "curve server"])
def test_nothing_from_a_client_without_the_key_is_read_even_if_it_knows_a_session(pair, mechanism):
    frames = [note_frame("connect", pair.master.session, 1)]
    stream = Stream(lambda header, payload: frames.append(header + payload), None, None)
    stream.put(("done", pickle.dumps("intruder")))
    stream.flush()
    with zmq.Context() as context, context.socket(zmq.DEALER) as stranger:
        stranger.linger = 0
        if mechanism != "none":
            stranger.curve_publickey, stranger.curve_secretkey = zmq.curve_keypair()
            stranger.curve_serverkey = pair.hub.keys.master_public
            stranger.curve_server = True if mechanism == "curve server" else stranger.curve_server
        with stranger.get_monitor_socket(zmq.EVENT_DISCONNECTED) as events:
            stranger.connect(f"tcp://127.0.0.1:{pair.hub.port}")
            for frame in frames:
                stranger.send(frame)
            pair.wait(lambda: events.poll(0) or pair.at_master)
            stranger.disable_monitor()
    assert not pair.master.has_connected and not pair.at_master


def exchange(pair, data):
    count = len(pair.at_master)
    for link in (pair.master, pair.agent):
        link.send(("before",))
        link.send(("large",), [blob(data)])
        link.send(("after",))
    expected = [(("before",), []), (("large",), [data]), (("after",), [])]
    return lambda: (
        len(pair.at_master) == len(pair.at_agent) == count + 3
        and (pair.at_master[count:] == pair.at_agent[count:] == expected or pytest.fail("garbled"))
    )


def open_express_pipe(pair):
    pair.connect()
    pair.wait(exchange(pair, bytes(1 << 20)))
    pair.wait(lambda: pair.agent._express and pair.agent._express.proven)


def test_large_frames_take_the_express_pipe_and_keep_their_place_among_small_ones(pair, monkeypatch):
    open_express_pipe(pair)
    by_curve = []
    for end in (pair.master, pair.agent):
        monkeypatch.setattr(
            end, "_carry", lambda frame, carry=end._carry: carry(frame) or by_curve.append(frame)
        )
    pair.wait(exchange(pair, os.urandom(20_000_000)))
    assert sum(map(len, by_curve)) < 200_000


@pytest.mark.parametrize(
    "fault", ["master's end breaks", "agent's end breaks", "bytes are inserted", "reconnect"]
)
def test_what_a_broken_express_pipe_loses_is_replayed(pair, fault):
    open_express_pipe(pair)
    whole, first = exchange(pair, os.urandom(30_000_000)), pair.master.stream._expected
    pair.wait(lambda: pair.master.stream._expected > first + 5)
    connection = (pair.master if fault.startswith("master") else pair.agent)._express._connection
    if fault == "reconnect":
        pair.line.on_event(zmq.EVENT_HANDSHAKE_SUCCEEDED)
    elif fault == "bytes are inserted":
        pipe = pair.agent._express
        pair.wait(lambda: pipe._frames or pipe._unwritten)
        pipe._unwritten.append(b"inserted")
    else:
        connection.shutdown(socket.SHUT_RDWR)
    pair.wait(whole)
    assert connection.fileno() == -1


def test_an_express_pipe_hides_its_payload_and_refuses_a_changed_or_repeated_frame(pair):
    def connected():
        with socket.create_server(("127.0.0.1", 0)) as server:
            near = socket.create_connection(server.getsockname())
            return near, pair.stack.enter_context(server.accept()[0])

    key, header, secret = os.urandom(32), bytes(17), b"confidential" * 10
    near, tap = connected()
    sender = ExpressPipe(pair.loop, near, key, None, None, token=b"t")
    sender.send(header, secret)
    pair.wait(lambda: not sender._frames and not sender._unwritten)
    sender.close()
    frame = tap.makefile("rb").read()[1:]
    assert b"confidential" not in frame
    flipped = [frame[:at] + bytes([frame[at] ^ 1]) + frame[at + 1 :] for at in (5, 40, len(frame) - 1)]
    for data, expected in [(frame + frame, [secret]), *((changed, []) for changed in flipped)]:
        near, tap = connected()
        got, broken = [], []
        ExpressPipe(
            pair.loop,
            near,
            key,
            lambda _, payload, got=got: got.append(payload),
            lambda b=broken: b.append(1),
        )
        tap.sendall(data)
        pair.wait(lambda broken=broken: broken)
        assert got == expected


def test_a_quick_conversation_moves_to_an_express_pipe_and_survives_its_loss(pair, monkeypatch):
    monkeypatch.setattr(hub, "_QUICK_RUN_SECONDS", 600)
    pair.connect()
    pipes = []
    pair.agent.stream.deliver = lambda message, blobs: pair.agent.send(message)
    for number in range(400):
        if number == 300:
            pair.wait(lambda: pair.agent._express and pair.agent._express.proven)
        if number == 350:
            pipes.append(pair.agent._express)
            pipes[0]._connection.shutdown(socket.SHUT_RDWR)
        pair.master.send((number,))
        pair.wait(lambda number=number: len(pair.at_master) > number)
    assert pair.at_master == [((number,), []) for number in range(400)]
    assert pipes[0]._send_nonce > 100


def test_without_descriptors_to_spare_large_frames_go_by_curve(pair):
    pair.hub.express_pipes_left = 0
    pair.connect()
    pair.wait(exchange(pair, os.urandom(20_000_000)))
    assert pair.master._express is None


def test_frames_held_for_a_pipe_that_never_comes_go_by_curve(pair, monkeypatch):
    pair.connect()
    monkeypatch.setattr(pair.agent, "_open_express", lambda *offer: None)
    pair.wait(exchange(pair, os.urandom(12_000_000)))
    assert pair.master._express is None


def test_garbage_at_the_masters_ports_disturbs_nothing(pair):
    pair.connect()
    admitted, rng = [], random.Random(7)
    gate_port, _ = pair.hub.gate.offer(60, admitted.append)
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x01" + b"CURVE".ljust(20, b"\0") + b"\x01" + bytes(31)
    openings = [b"", b"GET / HTTP/1.1\r\n\r\n", b"\x01\x00", greeting, greeting + b"\x06" + b"\x7f" * 8]
    for port in (pair.hub.port, gate_port):
        for opening in openings * 10:
            stranger = pair.stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            stranger.sendall(opening + rng.randbytes(rng.choice([0, 3, 5000])))
    pair.wait(exchange(pair, rng.randbytes(12_000_000)))
    assert not admitted and not pair.agent.ending
