"""Property tests try the same examples in every run. SIM2OBS_EXAMPLES asks for more."""

import os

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
