"""No KV cache group's builder changes the attention metadata of another group or of the drafter."""

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from mtpcheck.testing import metadata_scenarios

from .engines import examples
from .known_bugs import avoided


@seed(0)
@examples(12)
@given(data=st.data())
def test_builders_leave_shared_metadata_alone(mtpcheck_engine, data):
    scenarios = metadata_scenarios(mtpcheck_engine, without=avoided(mtpcheck_engine, "metadata"))
    mtpcheck_engine.check(data.draw(scenarios))


def test_it_fails_if_a_builder_adds_to_the_shared_lengths(reference_with_bug):
    engine = reference_with_bug(
        "layers/_metadata.py",
        "seq_lens=common.seq_lens + shift",
        "seq_lens=common.seq_lens.add_(shift)",
    )
    with pytest.raises(AssertionError, match="shared-write: seq_lens"):
        test_builders_leave_shared_metadata_alone(engine)
