"""`--fix` and `--diff`."""

import pytest

HEAD = "def first(batch, flag): ...\ndef second(batch, flag): ...\ndef step(self, batch):\n"
SIBLING = "    second(batch, self.flag)\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("first(batch)  # é", "first(batch, flag=self.flag)  # é"),
        ("é = 'é'; first( batch )", "é = 'é'; first( batch, flag=self.flag )"),
        ("first(x for x in batch)", "first((x for x in batch), flag=self.flag)"),
        (
            "first(\n        batch,  # all\n    )",
            "first(\n        batch,  # all\n        flag=self.flag,\n    )",
        ),
        ("first(\n        batch\n    )", "first(\n        batch,\n        flag=self.flag\n    )"),
    ],
)
@pytest.mark.parametrize(
    ("mark", "encoding", "ending"),
    [("", "utf-8", "\n"), ("", "utf-8-sig", "\r\n"), ("# coding: latin-1\n", "latin-1", "\n")],
)
def test_a_fix_changes_nothing_but_the_call(
    project, command, before, after, mark, encoding, ending
):
    def content(call):
        return f"{mark}{HEAD}    {call}\n{SIBLING}".replace("\n", ending).encode(encoding)

    file = project.root / "main.py"
    file.write_bytes(content(before))
    file.chmod(0o755)
    assert command(".", "--fix")[0] == 0
    assert file.read_bytes() == content(after)
    assert file.stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize(
    "body",
    [
        "first(batch)",
        "first(batch); second(batch, True)",
        "first(batch); second(batch, self.other)",
        "first(batch); second(batch, self.flag); second(batch, batch.flag)",
        "first(batch)\n    flag = batch.flag\n    second(batch, flag)",
        "first(batch)\n    self.flag = False\n    second(batch, self.flag)",
        "if batch:\n        flag = f()\n        second(batch, flag)\n    first(batch)",
        "first(self.flag); second(batch, self.flag)",
    ],
)
def test_a_value_that_is_not_certain_is_left_to_the_user(project, command, body):
    file = project.root / "main.py"
    file.write_text(f"{HEAD}    {body}\n")
    assert command(".", "--fix")[0] == 1
    assert file.read_text() == f"{HEAD}    {body}\n"


def test_diff_shows_the_fix_and_writes_nothing(project, command):
    files = project.write(f"{HEAD}    first(batch)\n{SIBLING}")
    status, output, _ = command(".", "--diff")
    assert status == 1
    assert "-    first(batch)\n+    first(batch, flag=self.flag)\n" in output
    assert (project.root / "main.py").read_text() == files["main.py"]
