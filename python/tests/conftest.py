import os
import zlib

import numpy as np
import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture
def rng(request):
    """Random numbers that are the same in every run of one test."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))
