"""A loop that only sums gives the same totals, faults and covered lines with its shortcut."""

from unittest import mock

import numpy as np
import pytest

from mtpcheck._internal.worker.kernels.cuda import statements

#: Each loop, and whether it can take the shortcut. It runs in 64 threads, and `x` has 64 ints.
LOOPS = {
    "prefix": ("for (int i = 0; i < t; i++) sum += x[i] > 0 ? x[i] : n;", True),
    "by_lane": ("for (int i = t % 8; i < t - 5; i += 8) sum += x[i];", True),
    "some_lanes": ("for (int i = t % 4 * 2; i < n; i += 8) sum += x[i] * i;", True),
    "late_start": ("for (int i = 11; i < t; i += 3) sum += x[i];", True),
    "same_for_all": ("for (int i = 0; i < n; ++i) sum += 2;", True),
    "wrapping": ("for (int i = 0; i < t; i++) sum += x[i] << 28;", True),
    "in_a_branch": ("if (t % 3) for (int i = 0; i < t; i++) sum += x[i];", True),
    "past_the_end": ("for (int i = 0; i < t + 2; i++) sum += x[i];", True),
    "own_term": ("for (int i = 0; i < t; i++) sum += x[i] * t;", False),
    "own_start": ("for (int i = t; i < n; i++) sum += x[i];", False),
    "feeds_back": ("for (int i = 0; i < t; i++) sum += sum % 3 + 1;", False),
    "with_an_effect": ("for (int i = 0; i < t; i++) sum += x[i]++;", False),
}
TEXT = "".join(
    f"""__global__ void {name}_kernel(int* x, int* out, int n) {{
      int t = threadIdx.x, sum = t;
      {loop}
      out[t] = sum;
    }}
    void {name}(paddle::Tensor& x, paddle::Tensor& out, int run) {{
      {name}_kernel<<<1, 64>>>(x.data<int>(), out.data<int>(), 61);
    }}
    """
    for name, (loop, _) in LOOPS.items()
)

pytestmark = pytest.mark.xdist_group("cuda-summing-loops")


@pytest.fixture(scope="module")
def call(sources):
    return sources.add(TEXT)


@pytest.mark.parametrize("name", LOOPS)
def test_the_shortcut_changes_nothing(sources, call, name):
    def outcome(run):
        """`run` keeps the second call from being answered by the cache of calls."""
        out = np.zeros(64, np.int32)
        sources.hits.clear()
        call(name, np.arange(64, dtype=np.int32) * 7 % 11 - 3, out, run)
        return out.tolist(), list(sources.faults), set(sources.hits)

    with mock.patch.object(statements, "totals", wraps=statements.totals) as totals:
        with_shortcut = outcome(0)
    with mock.patch.object(statements, "visited_indices", return_value=None):
        assert outcome(1) == with_shortcut
    assert totals.called == LOOPS[name][1]
    assert bool(with_shortcut[1]) == (name == "past_the_end")
