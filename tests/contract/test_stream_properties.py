"""The two ends of a resumable stream, under any cuts, splits and slow readers."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from simlease.contract import streams
from simlease.contract.errors import SimleaseError
from simlease.contract.streams import ResumableStream

WINDOW = 400
COUNTING = b"".join(number.to_bytes(2) for number in range(20_000))
ERROR = SimleaseError("TOOL_FAILED", "It broke.")


@pytest.fixture(autouse=True)
def small_window(monkeypatch):
    monkeypatch.setattr(streams, "WINDOW_BYTES", WINDOW)
    monkeypatch.setattr(streams, "_FRAME_BYTES", 150)


class End:
    def __init__(self):
        self.state, self.peer = ResumableStream(), None
        self.written, self.got, self.on_the_wire = 0, b"", b""
        self.has_ended, self.error = False, None

    def write(self, size):
        if not self.has_ended:
            self.written += self.state.write(COUNTING[self.written : self.written + size])

    def end(self, size):
        if not self.has_ended:
            self.has_ended, self.error = True, ERROR if size % 2 else None
            self.state.write_end(self.error)

    def read(self, _=None):
        self.got += self.state.read()

    def send(self, _=None):
        self.on_the_wire += self.state.to_send()

    def deliver(self, size):
        self.peer.state.receive(self.on_the_wire[:size])
        self.on_the_wire = self.on_the_wire[size:]

    def pass_on(self, size):
        """Several steps in one, so that a short history gets far into the stream."""
        self.write(size)
        self.send()
        self.deliver(size)

    def heartbeat(self, _):
        self.state.heartbeat()

    def cut(self, _):
        for end in (self, self.peer):
            end.on_the_wire = b""
            end.state.reconnected()

    def miss_a_connection(self, _):
        """Only this end took up a connection before it was cut, and then both take up the next."""
        self.state.reconnected()
        self.send()
        self.cut(None)

    def check(self):
        state, peer = self.state, self.peer
        assert not state.is_reset
        assert self.got == COUNTING[: min(len(self.got), peer.written)]
        assert peer.written - len(self.got) <= WINDOW
        if state.at_end:
            assert peer.has_ended
            assert len(self.got) == peer.written
            assert getattr(state.peer_error, "code", None) == getattr(peer.error, "code", None)
        assert peer.state.at_end or not state.delivered


def settle(ends):
    """With no heartbeat and no new connection, so that neither can hide a stall."""
    for _ in range(20):
        for end in ends:
            end.read()
            end.send()
            end.deliver(len(end.on_the_wire))
            end.check()


ACTS = [End.write, End.send, End.deliver, End.heartbeat, End.cut, End.miss_a_connection, End.end]
STEPS = st.tuples(
    st.sampled_from([End.pass_on] * 6 + [End.read] * 3 + ACTS),
    st.integers(0, 1),
    st.integers(0, 30) | st.integers(0, 2 * WINDOW),
)


@settings(
    max_examples=100,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(STEPS, min_size=25, max_size=80))
def test_every_byte_arrives_once_and_in_order_and_no_more_than_a_window_is_kept(steps):
    ends = End(), End()
    ends[0].peer, ends[1].peer = ends[1], ends[0]
    for act, side, size in steps:
        act(ends[side], size)
        for end in ends:
            end.check()

    settle(ends)
    for end in ends:
        assert len(end.peer.got) == end.written
        assert end.state.room > WINDOW // 2
        end.end(0)
    settle(ends)
    assert all(end.state.at_end and end.state.delivered for end in ends)
