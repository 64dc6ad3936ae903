"""One link between two hosts: bulk data and small round trips, beside plain TCP.

Bulk data goes there and back, and ends each way in fresh shared memory, for plain TCP too.
"""

import os
import socket
import statistics
import subprocess
import sys
import time

from on_testbed import run_on_testbed

from sos_exec.engine.blobs import BlobWriter
from sos_exec.engine.loop import Loop
from sos_exec.engine.remote.fleet import Fleet
from sos_exec.engine.remote.hub import MasterLink
from sos_exec.engine.settings import Settings
from sos_exec.hosts.host import Host

SIZE, REPEATS, PINGS = 400_000_000, 5, 5000


def receive_blob(connection):
    writer, buffer = BlobWriter(), memoryview(bytearray(1 << 20))
    while writer.size < SIZE:
        writer.write(buffer[: connection.recv_into(buffer)])
    return writer.finish()


def echo_plainly(port):
    with socket.create_connection(("node1", port)) as connection:
        for _ in range(REPEATS):
            connection.sendall(receive_blob(connection).view())
        for _ in range(PINGS):
            connection.sendall(connection.recv(1))


def median_seconds(action, repeats):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def report(label, bulk, ping):
    rate = 2 * SIZE / median_seconds(bulk, REPEATS) / 1e6
    print(f"{label:18}{rate:6.0f} MB/s {median_seconds(ping, PINGS) * 1e6:6.0f} µs for a round trip")


def plain_tcp(blob):
    with socket.create_server(("", 0)) as server:
        far = subprocess.Popen(["ssh", "-n", "node2", sys.executable, __file__, str(server.getsockname()[1])])
        with server.accept()[0] as connection:
            report(
                "plain TCP",
                lambda: (connection.sendall(blob.view()), receive_blob(connection)),
                lambda: (connection.sendall(b"?"), connection.recv(1)),
            )
        far.wait()


class Echo:
    """Listens to one agent that only sends back what it gets."""

    def __init__(self, interface=None):
        self.loop, self.replies = Loop(), []
        settings = Settings("/", dict(os.environ), interface=interface)
        self.fleet = Fleet(self.loop, {0: Host("node2")}, settings, self, probing=True)

    def host_up(self, number, link, facts):
        self.link = link

    def received(self, number, message, blobs):
        self.replies.append(blobs)

    def host_failed(self, number, error):
        raise error

    def wait(self):
        self.loop.run_until(lambda: self.replies)
        return self.replies.pop()

    def call(self, *blobs):
        self.link.send(("echo",), blobs)
        assert [blob.size for blob in self.wait()] == [blob.size for blob in blobs]

    def run(self, label, blob):
        self.fleet.start()
        self.wait()
        report(label, lambda: self.call(blob), self.call)
        self.fleet.close()


def measure():
    writer = BlobWriter()
    writer.write(os.urandom(SIZE))
    blob = writer.finish()
    plain_tcp(blob)
    Echo().run("sos-exec", blob)
    Echo(interface="lo").run("  through a tunnel", blob)
    MasterLink.offer_express = lambda link: None
    Echo().run("  by CURVE alone", blob)


if sys.argv[1:]:
    echo_plainly(int(sys.argv[1]))
else:
    run_on_testbed(measure, 2)
