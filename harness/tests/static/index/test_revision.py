"""`--since`."""

import pytest

SINCE_HEAD = (".", "--since", "HEAD")


@pytest.fixture
def repository(buggy_project):
    buggy_project.commit()
    return buggy_project


def test_a_folder_outside_git_is_refused(buggy_project, command):
    assert "not a git repository" in command(*SINCE_HEAD)[2]


def test_an_unknown_revision_is_refused(repository, command):
    assert "no revision 'nowhere'" in command(".", "--since", "nowhere")[2]


def test_an_old_finding_is_not_reported(repository, command):
    assert command(*SINCE_HEAD)[0] == 0


def test_a_call_that_a_change_broke_in_another_file_is_reported(repository, reported_errors):
    repository.edit("pkg/core.py", "other(batch)", "other(batch, size)")
    assert reported_errors(*SINCE_HEAD) == [("pkg/user.py", 4)]


def test_old_findings_follow_a_renamed_file(repository, reported_errors):
    repository.edit("pkg/core.py", "other(batch)", "other(batch, size)")
    repository.git("mv", "pkg/user.py", "pkg/moved.py")
    assert reported_errors(*SINCE_HEAD) == [("pkg/moved.py", 4)]


def test_a_cpp_prototype_is_read_as_it_was_at_the_revision(project, command, reported_errors):
    project.write("""
        --- csrc/ops.h
        void Far(int a);
        --- csrc/bind.cc
        PYBIND11_MODULE(ops, m) { m.def("far", &Far); }
        --- pkg/__init__.py
        from pkg._native import far
        far(1)
    """)
    project.commit()
    project.edit("csrc/ops.h", "int a", "int a, int b")
    assert reported_errors(*SINCE_HEAD) == [("pkg/__init__.py", 2)]
    project.edit("csrc/ops.h", "int a, int b", "int a")
    assert command(".")[0] == 0
