import os

import pytest

from mtpcheck._internal.static.index.load import MAX_BYTES

BUG = "def größe(a): ...\ngröße()\n"


def places(run):
    return [(finding.path, finding.line) for finding in run.findings]


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf#\n" + BUG.encode(),
        ("#\n" + BUG).replace("\n", "\r\n").encode(),
        ("# coding: latin-1\n" + BUG).encode("latin-1"),
        ("\f\n" + BUG).encode(),
    ],
)
def test_any_encoding_and_line_ending_is_read(project, content):
    (project.root / "módulo ü.py").write_bytes(content)
    run = project.scan()
    assert places(run) == [("módulo ü.py", 3)]
    assert run.findings[0].message == "größe() needs 'a'"


def test_a_file_that_cannot_be_read_is_named_and_the_rest_is_checked(project):
    contents = {
        "broken.py": b"def f(:\n",
        "binary.py": b"\x00\x01",
        "deep.py": b"x = " + b"y." * 20_000 + b"z\n",
        "huge.py": b"#" * (MAX_BYTES + 1),
        "good.py": BUG.encode(),
    }
    for name, content in contents.items():
        (project.root / name).write_bytes(content)
    (project.root / "dangling.py").symlink_to("nowhere")
    os.mkfifo(project.root / "pipe.py")
    run = project.scan()
    reasons = {note.path: note.text for note in run.checks[0].notes if note.label == "not read"}
    assert reasons.keys() == {*contents, "dangling.py", "pipe.py"} - {"good.py"}
    assert "line 1" in reasons["broken.py"]
    assert "limit" in reasons["deep.py"]
    assert "limit" in reasons["huge.py"]
    assert places(run) == [("good.py", 2)]
