def test_a_scan_that_read_nothing_does_not_pass(project):
    project.write("def f(:")
    assert project.scan().exit_status() == 3


def test_the_scanned_code_is_never_run(project):
    project.write(f"open({str(project.root / 'ran')!r}, 'w')")
    assert project.scan().stats["call_sites"] == 1
    assert not (project.root / "ran").exists()
