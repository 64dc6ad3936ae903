"""Our calls into libzmq, checked against pyzmq's."""

import contextlib
import os
import select

import pytest
import zmq

from sos_exec.engine.remote import libzmq


@pytest.fixture
def context():
    with contextlib.closing(libzmq.Context()) as context:
        yield context


def test_the_constants_are_libzmqs():
    assert {name: getattr(zmq, name) for name in libzmq.OPTIONS} == libzmq.OPTIONS
    assert [libzmq.PAIR, libzmq.REP, libzmq.DEALER, libzmq.ROUTER] == [
        zmq.PAIR,
        zmq.REP,
        zmq.DEALER,
        zmq.ROUTER,
    ]
    assert [libzmq.CONNECTED, libzmq.RETRYING, libzmq.DISCONNECTED, libzmq.READY] == [
        zmq.EVENT_CONNECTED,
        zmq.EVENT_CONNECT_RETRIED,
        zmq.EVENT_DISCONNECTED,
        zmq.EVENT_HANDSHAKE_SUCCEEDED,
    ]


def test_the_library_is_found_if_pyzmq_moves_its_extension(monkeypatch):
    usual = libzmq._extension_path()
    monkeypatch.setattr(libzmq, "PathFinder", type("Nothing", (), {"find_spec": lambda *_: None}))
    assert libzmq._extension_path() == usual


def test_parts_of_any_size_pass_to_and_from_pyzmq(context):
    parts, endpoint = [b"", b"\0a\0", os.urandom(1 << 20)], f"ipc://@test-{os.getpid()}"
    ours = libzmq.Socket(context, libzmq.PAIR)
    with contextlib.closing(ours), zmq.Context() as other, other.socket(zmq.PAIR) as theirs:
        theirs.bind(endpoint)
        ours.connect(endpoint)
        assert ours.receive() == []
        ours.send(*parts)
        theirs.send_multipart(theirs.recv_multipart())
        while not (received := ours.receive()):
            select.select([ours], [], [])
    assert received == parts


def test_a_refused_option_and_a_closed_socket_raise_errors(context):
    with pytest.raises(OSError, match="zmq_setsockopt"):  # left open, it would hang the context
        libzmq.Socket(context, libzmq.DEALER, CURVE_SECRETKEY=b"too short")
    closed = libzmq.Socket(context, libzmq.DEALER)
    closed.close()
    with pytest.raises(OSError, match="zmq_send"):
        closed.send(b"")
