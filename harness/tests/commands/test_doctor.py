def test_everything_can_run_on_the_reference(mtpcheck):
    done = mtpcheck("doctor")
    assert (done.returncode, done.stdout.count("can run")) == (0, 8)


def test_a_missing_package_is_named_with_the_way_to_get_it(mtpcheck, tmp_path):
    (tmp_path / "fastdeploy").mkdir()
    (tmp_path / "fastdeploy/__init__.py").write_text("import absent_library")
    done = mtpcheck("doctor", tmp_path)
    assert done.returncode == 3
    assert "calls     can run" in done.stdout
    assert "batch     cannot run" in done.stdout
    assert "the package that has 'absent_library'" in done.stdout
    assert "mtpcheck setup fastdeploy" in done.stdout
