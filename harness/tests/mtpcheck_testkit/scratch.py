"""Scratch copies of engines, and an edit that both a test and a benchmark make to one."""

import os
import shutil

from mtpcheck._internal.commands.faults.definitions import Edit

# At one position in a hundred, by the token before and the position, the best token is barred.
ONE_IN_A_HUNDRED = Edit(
    "engine/_verifier.py",
    "    if shape.features.random:\n",
    "    before = batch.token_ids[:n].gather(1, positions - 1)\n"
    "    struck = ((before * 31 + positions * 17) % 100 == 0)[..., None]\n"
    "    adjusted = adjusted - 99 * (struck & (adjusted == adjusted.amax(-1, keepdim=True)))\n"
    "    if shape.features.random:\n",
)


def linked_copy(package, root):
    """A copy of a real engine's package under `root`. Change its files only with `rewrite`.

    `custom_ops` beside it is a link to the original folder, so nothing in there may be changed.
    """

    def link_or_copy(source, target):
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)

    copy = shutil.copytree(package, root / package.name, copy_function=link_or_copy)
    if (kernels := package.with_name("custom_ops")).is_dir():
        (root / "custom_ops").symlink_to(kernels)
    return copy


def rewrite(path, change):
    """Pass a file's text through a function. Gives the text that it had."""
    assert not any(folder.name == "custom_ops" and folder.is_symlink() for folder in path.parents)
    before = path.read_text()
    after = change(before)
    assert after != before, f"the change does not apply to {path}"
    path.unlink()  # it may be a link to the original
    path.write_text(after)
    return before
