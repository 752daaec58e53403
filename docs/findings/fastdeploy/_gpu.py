"""Short names for the tensors that FastDeploy's kernels take."""

import os
from functools import partial

import paddle

os.environ["DO_NOT_TRACK"] = "1"
ints, longs, floats, flags = (
    partial(paddle.to_tensor, dtype=dtype) for dtype in ("int32", "int64", "float32", "bool")
)
