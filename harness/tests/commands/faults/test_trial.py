"""Every fault of the catalogue is caught by each check that should catch it."""

import pytest

from mtpcheck._internal.commands.faults.definitions import load_faults
from mtpcheck._internal.commands.faults.trial import open_injector

FAULTS = load_faults()


@pytest.fixture(scope="module")
def injector(tmp_path_factory):
    with open_injector(tmp_path_factory.mktemp("faults") / "worker.log") as opened:
        yield opened


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_each_expected_check_catches_the_fault(fault, injector):
    with injector.injected(fault.edits):
        assert [check for check in fault.expected if not injector.attempt(check).finding] == []
