import pytest
import torch

from mtpref_testkit.subjects import all_subjects


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """The models are tiny, and threads only get in each other's way."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def subjects(tmp_path_factory):
    return all_subjects(tmp_path_factory.mktemp("subjects"))
