"""The pytest plugin. It does nothing until a test asks for its fixture."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from mtpcheck.guard import MetadataGuard


@pytest.fixture
def metadata_guard() -> "type[MetadataGuard]":
    """`with metadata_guard(drafter=kept): ...` fails if the block changes `kept`."""
    from mtpcheck.guard import MetadataGuard

    return MetadataGuard
