"""A run's keys.

CURVE's roles are the reverse of TCP's: the master listens, but is the CURVE client. A client accepts only
the one server key it knows, and libzmq checks that without the GIL, which the user's script may hold for
minutes. The check of the client's key, which needs Python, falls to the agent, which runs no user code.
"""

from __future__ import annotations

from typing import NamedTuple

from sos_exec.engine.remote.libzmq import new_key_pair


class Keys(NamedTuple):
    """Agents are given the master's public key and their own pair."""

    master_public: bytes
    master_secret: bytes
    agent_public: bytes
    agent_secret: bytes

    @classmethod
    def generate(cls) -> Keys:
        return cls(*new_key_pair(), *new_key_pair())
