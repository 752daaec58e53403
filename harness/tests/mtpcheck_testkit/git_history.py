"""Builds small git histories, for the tests of `mtpcheck bisect`."""

import subprocess

CALLEE = "def step(x): ...\n"
#: A new required parameter, which breaks the call that `caller` makes by default.
STRICTER_CALLEE = "def step(x, flag): ...\n"


def caller(name="run", call="step(1)"):
    """The source of a module with one function, which makes a call on line 3."""
    return f"from pkg.lib import step\ndef {name}():\n    {call}\n"


class Repo:
    """A new git repository in an existing folder."""

    def __init__(self, path):
        self.path = path
        self.git("init", "-q", "-b", "main")

    def git(self, *args):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", *author, "-c", "commit.gpgsign=false", "-C", self.path, *args]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, subject="unrelated", **modules):
        """Write modules of `pkg`, or delete those given as None. Returns the new commit's hash."""
        (self.path / "pkg").mkdir(exist_ok=True)
        for name, text in modules.items():
            file = self.path / f"pkg/{name}.py"
            if text is None:
                file.unlink()
            else:
                file.write_text(text)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")[:9]

    def snapshot(self):
        """The modification time and the content of every file, including those in `.git`."""
        files = (path for path in self.path.rglob("*") if path.is_file())
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}
