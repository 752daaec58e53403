import pytest


@pytest.mark.parametrize(
    ("setting", "status"),
    [
        ('exclude = ["pkg/user.py"]', 0),
        ('exclude = ["u*.py"]', 0),
        ('exclude = ["core.py"]', 1),
        ('ignore = ["calls/missing-argument"]', 0),
        ('checks = ["init"]', 0),
    ],
)
def test_a_setting_decides_what_is_reported(buggy_project, command, setting, status):
    write_setting(buggy_project, setting)
    assert command("pkg")[0] == status


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ('baseline = "absent.json"', "absent.json"),
        ('exclude = "pkg"', "must be a list"),
        ('ignore = ["typo"]', "no rule 'typo'"),
        ("exlude = []", "no setting 'exlude'"),
        ("exclude = [", "not valid TOML"),
    ],
)
def test_a_bad_setting_is_refused(buggy_project, command, setting, cause):
    write_setting(buggy_project, setting)
    status, _, message = command("pkg")
    assert (status, cause in message) == (2, True)


def write_setting(project, setting):
    (project.root / "pyproject.toml").write_text(f"[tool.mtpcheck]\n{setting}\n", "utf-8-sig")
