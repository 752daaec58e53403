"""A bad URL or setting is refused."""

import pytest


@pytest.mark.parametrize(
    "arguments",
    [
        ("http://me:hunter2@127.0.0.1:9",),
        ("ftp://hunter2",),
        ("http://127.0.0.1:9", "--engine-arg", "key=hunter2"),
        ("http://127.0.0.1:9", "--engine-arg", "lossy=hunter2"),
        ("http://127.0.0.1:9", "--engine-arg", "tolerance=hunter2"),
        ("http://127.0.0.1:9", "--engine-arg", "drafted_counter=hunter2"),
    ],
)
def test_a_url_with_a_secret_is_refused_and_not_repeated(mtpcheck, arguments):
    done = mtpcheck("run", *arguments)
    assert done.returncode == 2
    assert "hunter2" not in done.stderr
