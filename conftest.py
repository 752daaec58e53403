"""The real engines, for the tests that run them. Each is set up in the cache on first use."""

import pytest

from mtpcheck._errors import UsageError
from mtpcheck.backends import _environments, _sources


@pytest.fixture(scope="session")
def vllm_python():
    return _environments.vllm_python("0.29.0")


@pytest.fixture(scope="session")
def fastdeploy_at():
    def export(revision):
        try:
            return _sources.fastdeploy_source(revision)
        except UsageError as error:
            pytest.skip(f"not run: {error}")

    return export


@pytest.fixture(scope="session")
def fastdeploy_tree(fastdeploy_at):
    return fastdeploy_at("564c78d78")


@pytest.fixture(scope="session")
def fastdeploy_python(fastdeploy_tree):
    return _environments.fastdeploy_python()
