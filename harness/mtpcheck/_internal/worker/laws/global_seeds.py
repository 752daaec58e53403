"""Makes an engine repeatable even if it draws from a global random generator by mistake.

Such a bug would otherwise fail at other tokens in every run, and a gate would call it new.
"""

import random
import sys
import zlib

import numpy as np


def seed_global_generators(work: object) -> None:
    """Seed them from the work that follows. Other work gets other numbers, so the bug shows."""
    seed = zlib.crc32(repr(work).encode())
    random.seed(seed)
    np.random.seed(seed)
    # An engine may not have imported torch, and Paddle can put a proxy under that name.
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        generator.manual_seed(seed)
