"""The wheel is complete, and its programs run its own code and not the checkout's."""

import json
import zipfile
from pathlib import Path

import pytest

import mtpcheck

pytestmark = pytest.mark.xdist_group("wheel")

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("package", ["harness/mtpcheck", "reference_impl/mtpref"])
def test_the_wheel_has_every_file_of_the_package(wheel, package):
    folder = ROOT / package
    files = [f for f in folder.rglob("*") if f.is_file() and "__pycache__" not in f.parts]
    expected = {file.relative_to(folder.parent).as_posix() for file in files}
    assert expected <= set(zipfile.ZipFile(wheel).namelist())


def test_the_wheel_has_the_licence(wheel):
    assert any(name.endswith("licenses/LICENSE") for name in zipfile.ZipFile(wheel).namelist())


def test_both_packages_are_imported_from_the_wheel(installed, tmp_path):
    script = (
        "import importlib.util, json\n"
        "print(json.dumps([importlib.util.find_spec(n).origin for n in ('mtpcheck', 'mtpref')]))"
    )
    origins = json.loads(installed.run("python", "-c", script, cwd=tmp_path).stdout)
    assert [Path(origin).parents[1] for origin in origins] == [installed.site_packages] * 2


def test_the_console_script_starts(installed, tmp_path):
    done = installed.run(installed.home / "bin/mtpcheck", "--version", cwd=tmp_path)
    assert done.stdout == f"mtpcheck {mtpcheck.__version__}\n"


def test_python_dash_m_runs_a_command_and_returns_its_status(installed, tmp_path):
    (tmp_path / "engine.py").write_text("def step(batch): ...\nstep()\n")
    done = installed.run("python", "-m", "mtpcheck", "scan", ".", cwd=tmp_path, status=1)
    assert "calls/missing-argument" in done.stdout
