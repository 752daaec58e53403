"""Lets a FastDeploy checkout import with nothing compiled. Its operators become mocks."""

import os
import sys
import tempfile
from unittest import mock

os.environ.update(DO_NOT_TRACK="1", FD_LOG_DIR=tempfile.mkdtemp())
import fastdeploy  # noqa: F401

operators = sys.modules.setdefault("fastdeploy.model_executor.ops.gpu", mock.MagicMock())
for name in ("triton", "triton.language"):
    sys.modules.setdefault(name, mock.MagicMock(__path__=[os.devnull], __spec__=None))
