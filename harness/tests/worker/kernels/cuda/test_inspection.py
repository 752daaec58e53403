"""Interpreted C++ tells of its writes, and can run as it was at another revision."""

import numpy as np

from mtpcheck._internal.worker.inspection import INSPECTION
from mtpcheck_testkit.cuda import line_of, sources_at

KERNEL = """
__global__ void fill(long* out) {
  out[0] = 1;
  out[1] = 2;
}
void launch(const paddle::Tensor& out) { fill<<<1, 1>>>((long*)out.data<long>()); }
"""


def test_each_write_is_announced_and_the_earlier_file_runs(tmp_path, monkeypatch):
    earlier, out, seen = tmp_path / "earlier", np.zeros(2, np.int64), []
    earlier.mkdir()
    (earlier / "file1.cu").write_text(KERNEL.replace("= 2", "= 7"))
    with sources_at(tmp_path / "now", tmp_path / "cache") as sources:
        call = sources.add(KERNEL)
        call("launch", out.copy())  # A repeated call must not come from the cache.
        with monkeypatch.context() as patch:
            patch.setattr(
                INSPECTION, "before_write", lambda s: seen.append((s.line, *out.tolist()))
            )
            call("launch", out)
        assert seen == [(line_of(KERNEL, "= 1"), 0, 0), (line_of(KERNEL, "= 2"), 1, 0)]
        with monkeypatch.context() as patch:
            patch.setitem(INSPECTION.earlier_roots, "file1.cu", earlier)
            call("launch", out)
        assert out.tolist() == [1, 7]
        call("launch", out)
        assert out.tolist() == [1, 2]
