"""`events --follow` across real gateways that number their events differently."""

import contextlib
import signal

from support.gateways import Gateways
from support.waiting import until


def test_following_shows_the_first_events_of_the_gateway_that_takes_over(tmp_path):
    with contextlib.closing(Gateways()) as gateways:
        first, second = (gateways.add(f"sqlite://{tmp_path}/shared.db") for _ in range(2))
        user = gateways.agent(first)
        secret = [first.token("operator") for _ in range(10)][-1]
        job = user.spawn("events", "--follow", "--since", "1h", "--token", secret)
        until(lambda: job.stdout.count("token.created") == 11)
        first.job.send(signal.SIGKILL)
        gateways.until_serving(second)
        second.token("viewer")
        until(lambda: job.stdout.count("token.created") >= 12, timeout=20)
        assert job.stdout.count("token.created") == 12
