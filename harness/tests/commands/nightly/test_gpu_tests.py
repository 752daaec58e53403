"""How the outcome of pytest becomes the verdict of the check `gpu_tests`."""

import pytest


@pytest.mark.parametrize(
    ("source", "status", "message"),
    [
        ("import pytest\ndef test_a(): pytest.skip('no GPU')", 3, "every test was skipped: no GPU"),
        ("", 3, "pytest ended with status 5"),
        ("import absent", 1, "gpu_tests/test-failed"),
        ("import os\ndef test_a(): os.kill(os.getpid(), 9)", 1, "killed by signal 9"),
        ("import os\ndef test_a(): os._exit(0)", 3, "gave no results"),
    ],
    ids=["all skipped", "no tests", "import error", "killed", "early exit"],
)
def test_the_check_does_not_pass_unless_a_test_did(nightly, gpu_test_file, source, status, message):
    gpu_test_file.write_text(source)
    done = nightly("--checks", "gpu_tests")
    assert done.status == status, done.output
    assert message in done.output
