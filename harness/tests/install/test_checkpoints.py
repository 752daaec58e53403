"""The tiny model is of a family that the engine can draft with."""

import pytest

from mtpcheck._internal.install.checkpoints import _family_for


@pytest.mark.parametrize(
    ("classes", "family"),
    [
        (["Ernie4_5_MTPForCausalLM", "Glm4MTPForCausalLM"], "glm4_moe"),
        (["Ernie4_5_MTPForCausalLM"], "ernie4_5_moe"),
        ([], "glm4_moe"),
    ],
)
def test_glm_is_chosen_unless_only_ernie_can_draft(tmp_path, classes, family):
    for number, name in enumerate(classes):
        (tmp_path / f"model{number}_mtp.py").write_text(f"class {name}:\n    pass\n")
    assert _family_for(tmp_path) == family
