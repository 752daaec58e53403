"""Checking commits out into a scratch folder."""

from mtpcheck._internal.commands.git import Repository, ScratchCheckout


def test_built_files_are_linked_in_and_never_overwritten(repo, tmp_path):
    old = repo.commit(version="tracked")
    new = repo.commit(version=None, user=None)
    (repo.path / "pkg/version.py").write_text("built")
    repository = Repository(repo.path / "pkg")
    built_files = repository.built_files("pkg")
    checkout = ScratchCheckout(repository, tmp_path / "checkout", built_files=built_files)
    for commit, text in ((new, "built"), (old, "tracked"), (new, "built")):
        checkout.switch_to(commit)
        assert (checkout.folder / "pkg/version.py").read_text() == text
        assert (checkout.folder / "pkg/user.py").exists() == (commit == old)
    assert (repo.path / "pkg/version.py").read_text() == "built"
