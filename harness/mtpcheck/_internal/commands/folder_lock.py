"""Keeps two processes from writing their results into one folder.

The lock is the operating system's, and is taken on the folder itself. So it leaves no file behind,
and ends with its process, however that ends.
"""

import fcntl
import os
import weakref
from pathlib import Path


class FolderLock:
    """Holds a folder for as long as something refers to this object."""

    def __init__(self, folder: Path, wait: bool) -> None:
        descriptor = os.open(folder, os.O_RDONLY)
        self.close = weakref.finalize(self, os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise
        except OSError:  # The file system has no locks, which is no reason to refuse a run.
            self.close()


#: This process's locks, by the device and inode of their folders.
_held: weakref.WeakValueDictionary[tuple[int, int], FolderLock] = weakref.WeakValueDictionary()


def lock_folder(folder: Path, wait: bool = False) -> FolderLock:
    """Lock a folder, or share the lock that this process has on it.

    If another process has it, this waits or raises BlockingIOError.
    """
    status = folder.stat()
    key = (status.st_dev, status.st_ino)
    lock = _held[key] = _held.get(key) or FolderLock(folder, wait)
    return lock


def _close_inherited() -> None:
    """A forked child would otherwise keep the folders locked after its parent has ended."""
    for lock in list(_held.values()):
        lock.close()
    _held.clear()


os.register_at_fork(after_in_child=_close_inherited)
