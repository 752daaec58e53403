"""A compiled module that is absent on a CPU refuses to run, and causes no false finding."""

import pytest

from mtpcheck._internal.worker.engines.fastdeploy.host import _CompiledPlaceholder
from mtpcheck._internal.worker.engines.protocol import UnsupportedError


def test_a_number_from_an_absent_triton_is_refused_without_a_type_error():
    size = _CompiledPlaceholder("triton").next_power_of_2(6)
    with pytest.raises(UnsupportedError, match="next_power_of_2"):
        min(size, 4096)
