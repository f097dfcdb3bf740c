import os

import pytest


@pytest.fixture
def rounds():
    """Scales a test's repetitions by H5SHIM_TEST_SCALE, which scripts/soak raises."""
    return lambda usual: usual * int(os.environ.get("H5SHIM_TEST_SCALE", 1))
