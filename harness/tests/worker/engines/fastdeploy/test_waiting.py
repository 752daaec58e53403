"""FastDeploy's code cannot wait for a process that is not there, and other code is left alone."""

import sys
import time
from types import ModuleType

import pytest

from mtpcheck._internal.worker.engines.fastdeploy.waiting import without_waiting
from mtpcheck._internal.worker.engines.protocol import UnsupportedError

SOURCE = """
import time
from time import sleep

def pause():
    time.sleep(0)
    return time.gmtime(0).tm_year

def poll_through_the_module():
    for _ in range(3): time.sleep(0)

def poll_through_the_function():
    for _ in range(3): sleep(0)
"""


@pytest.fixture
def module(monkeypatch):
    made = ModuleType("fastdeploy.manager")
    exec(SOURCE, vars(made))
    monkeypatch.setitem(sys.modules, made.__name__, made)
    return made


@pytest.mark.parametrize("name", ["poll_through_the_module", "poll_through_the_function"])
def test_polling_is_refused_only_within_the_block(module, name):
    with pytest.raises(UnsupportedError, match="waits for another process"), without_waiting():
        getattr(module, name)()
    getattr(module, name)()


def test_a_single_pause_is_skipped_and_other_code_keeps_its_clock(module):
    sleep = time.sleep
    with without_waiting():
        assert (module.pause(), time.sleep) == (1970, sleep)
