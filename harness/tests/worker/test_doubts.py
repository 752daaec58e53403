"""What a stand-in cannot vouch for is no error of the engine's."""

import pytest

from mtpcheck._internal.results.judgement import downgrade
from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.worker.engines.fastdeploy.host import _CompiledPlaceholder
from mtpcheck._internal.worker.engines.protocol import UnsupportedError


@pytest.mark.parametrize(
    ("rule", "subject", "severity"),
    [
        ("wrong-token", "token_ids", "warning"),
        ("crash", "IndexError in f: x[0]", "warning"),
        ("crash", "TypeError in f: g(x)", "error"),
    ],
)
def test_after_a_kernel_has_changed_only_a_broken_call_is_sure(rule, subject, severity):
    assert downgrade(Finding("decoding", rule, "error", "", subject=subject)).severity == severity


def test_a_number_from_an_absent_triton_is_refused_and_no_type_error():
    size = _CompiledPlaceholder("triton").next_power_of_2(6)
    with pytest.raises(UnsupportedError, match="next_power_of_2"):
        min(size, 4096)
