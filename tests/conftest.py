"""Every run tries the same examples, of which SIM2OBS_EXAMPLES asks for more, and no test affects the next."""

import os
import signal

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
    max_examples=int(os.environ.get("SIM2OBS_EXAMPLES", 200)),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def signals_are_left_alone():
    """A handler that stays behind would stop a later test of the same worker, or a user's notebook."""
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)}
    yield
    assert {number: signal.signal(number, handler) for number, handler in before.items()} == before
