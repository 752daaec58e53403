"""`mtpcheck doctor` says which checks can run, and what the others need."""

import pytest


def test_everything_can_run_on_the_reference(mtpcheck):
    done = mtpcheck("doctor")
    assert (done.returncode, done.stdout.count("can run")) == (0, 8)


@pytest.fixture(scope="module")
def with_missing_package(mtpcheck, tmp_path_factory):
    root = tmp_path_factory.mktemp("checkout")
    (root / "fastdeploy").mkdir()
    (root / "fastdeploy/__init__.py").write_text("import absent_library")
    return mtpcheck("doctor", root)


def test_a_missing_package_stops_the_laws_but_not_the_source_checks(with_missing_package):
    assert with_missing_package.returncode == 3
    assert "calls     can run" in with_missing_package.stdout
    assert "batch     cannot run" in with_missing_package.stdout


def test_a_missing_package_is_named_with_the_way_to_get_it(with_missing_package):
    assert "the package that has 'absent_library'" in with_missing_package.stdout
    assert "mtpcheck setup fastdeploy" in with_missing_package.stdout
