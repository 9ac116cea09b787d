"""ERSTWHILE_TEST_SCALE multiplies the number of random cases, for a longer search than CI has time for."""

import os

SCALE = int(os.environ.get("ERSTWHILE_TEST_SCALE", 1))
