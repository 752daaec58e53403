import pytest

from mtpcheck_testkit.cuda import sources_at


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """One tree and one parser process for all tests of a module."""
    with sources_at(tmp_path_factory.mktemp("tree"), tmp_path_factory.mktemp("cache")) as made:
        yield made
