"""Which commit is blamed, in histories with moves, merges and broken commits."""

from mtpcheck_testkit.git_history import CALLEE, STRICTER_CALLEE, caller

SYNTAX_ERROR = "def ("


def test_a_change_to_the_callee_is_blamed(repo, bisect):
    repo.commit(), repo.commit()
    culprit = repo.commit(lib=STRICTER_CALLEE)
    repo.commit(user="\n\n" + caller()), repo.commit()
    done = bisect(repo, "user.py:5", "good")
    assert done.status == 0
    assert f"Brought in by {culprit}" in done.output


def test_a_finding_is_followed_through_a_move_and_a_rename(repo, bisect):
    culprit = repo.commit(lib=STRICTER_CALLEE)
    repo.commit(user=caller("renamed")), repo.commit()
    repo.commit(user=None, moved=caller("renamed")), repo.commit()
    assert f"Brought in by {culprit}" in bisect(repo, "pkg/moved.py:3", "good").output


def test_a_copy_of_an_old_mistake_is_blamed_on_the_commit_that_copied_it(repo, bisect):
    repo.commit(lib=STRICTER_CALLEE), repo.commit()
    culprit = repo.commit(copy=caller(), user=caller() + "# still here\n")
    repo.commit()
    assert f"Brought in by {culprit}" in bisect(repo, "pkg/copy.py:3", "good").output


def test_a_commit_on_a_merged_branch_is_found_when_good_is_on_a_third_branch(repo, bisect):
    repo.git("switch", "-qc", "release"), repo.commit("backport")
    repo.git("switch", "-qc", "side", "good")
    culprit = repo.commit(lib=STRICTER_CALLEE)
    repo.commit()
    repo.git("switch", "-q", "main"), repo.commit(other="")
    repo.git("merge", "-q", "--no-edit", "side")
    assert f"Brought in by {culprit}" in bisect(repo, "pkg/user.py:3", "release").output


def test_commits_that_cannot_be_parsed_are_skipped(repo, bisect):
    repo.commit(), repo.commit(lib=SYNTAX_ERROR), repo.commit(), repo.commit(lib=CALLEE)
    culprit = repo.commit(lib=STRICTER_CALLEE)
    assert f"Brought in by {culprit}" in bisect(repo, "pkg/user.py:3", "good").output


def test_a_skipped_commit_just_before_the_first_bad_one_leaves_two_candidates(repo, bisect):
    broken = repo.commit(lib=SYNTAX_ERROR)
    first_bad = repo.commit(lib=STRICTER_CALLEE)
    done = bisect(repo, "pkg/user.py:3", "good")
    assert done.status == 3
    reason = f"{broken} cannot be tested: pkg/lib.py cannot be parsed"
    assert f"one of 2 commits, as {reason}" in done.output
    assert f"\n  {first_bad}" in done.output
