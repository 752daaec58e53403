"""The function names and the source that a result stores with its line coverage."""

import pytest

from mtpcheck._internal.commands import listings
from mtpcheck._internal.commands.listings import with_listings
from mtpcheck._internal.results.model import ChangedFile, Gate, Run, Unreached
from mtpcheck._internal.results.pictures import Listing

PYTHON = """\
LIMIT = 4
class Drafter:
    @staticmethod
    def propose(step):
        return step
    def reset(self):
        pass
def unmeasured():
    pass
"""
CUDA = """\
__global__ void __launch_bounds__(32) verify(int* out) {
  out[0] = 1;
}
"""
PROPOSE = Listing("Drafter.propose", 3, 5, tuple(PYTHON.split("\n")[2:5]))


@pytest.fixture
def root(tmp_path):
    (tmp_path / "a.py").write_text(PYTHON)
    (tmp_path / "a.cu").write_text(CUDA)
    return tmp_path


def test_only_a_function_with_a_line_that_did_not_run_keeps_its_source(root):
    run = with_listings(Run(unreached=[Unreached("a.py", 2, (5,), reached=(7,))]), root)
    assert run.unreached[0].listings == (PROPOSE, Listing("Drafter.reset", 6, 7))


def test_changed_lines_keep_their_source_even_outside_functions(root):
    run = with_listings(Run(gate=Gate(patch=(ChangedFile("a.py", (1, 5)),))), root)
    assert run.gate.patch[0].listings == (Listing("", 1, 1, ("LIMIT = 4",)), PROPOSE)


def test_a_kernel_is_listed_by_its_name(root):
    (listing,) = (
        with_listings(Run(unreached=[Unreached("a.cu", 1, (2,))]), root).unreached[0].listings
    )
    assert (listing.name, listing.lines[2 - listing.first]) == ("verify", "  out[0] = 1;")


def test_the_patch_keeps_its_source_first_if_there_is_too_much(root, monkeypatch):
    monkeypatch.setattr(listings, "_MAX_LINES", 3)
    gate = Gate(patch=(ChangedFile("a.py", (5,)),))
    run = with_listings(Run(gate=gate, unreached=[Unreached("a.py", 1, (7,))]), root)
    assert run.gate.patch[0].listings == (PROPOSE,)
    assert run.unreached[0].listings == (Listing("Drafter.reset", 6, 7),)


def test_a_file_that_is_gone_keeps_its_line_numbers(root):
    files = [Unreached("gone.py", 1, (5,))]
    assert with_listings(Run(unreached=files), root).unreached == files
