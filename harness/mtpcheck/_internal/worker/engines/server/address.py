"""Validates a server's URL and settings, and names the variable that holds its API key."""

import math
import os
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.results.replay import EngineChoice

#: A key is read only from the environment, so that no command line, result or replay file holds it.
KEY_VARIABLE = "MTPCHECK_API_KEY"
_COUNTERS = ("drafted_counter", "accepted_counter")
SETTINGS = (
    "name", "dtype", "tolerance", "lossy", "timeout", "retries", "concurrency", "stream", "key",
    "assume_speculation", *_COUNTERS,
)  # fmt: skip
DTYPES = ("float32", "bfloat16", "float16")


def is_url(engine: str) -> bool:
    return "://" in engine


def key_variable(settings: Mapping[str, object]) -> str:
    """Name the environment variable that holds this server's API key."""
    return f"{KEY_VARIABLE}_{settings['key']}" if "key" in settings else KEY_VARIABLE


def check_key_sharing(left: EngineChoice, right: EngineChoice) -> None:
    """Refuse to send one API key to two hosts, unless the user has chosen a key for either."""
    hosts = {urlsplit(side.engine).hostname for side in (left, right)}
    share_default_key = "key" not in left.args and "key" not in right.args
    if len(hosts) > 1 and share_default_key and os.environ.get(KEY_VARIABLE):
        raise UsageError(
            f"{KEY_VARIABLE} would go to two hosts. With --right-arg key=OTHER, the right one "
            f"gets {KEY_VARIABLE}_OTHER"
        )


def base_url(url: str, settings: Mapping[str, object]) -> str:
    """Validate a URL and its settings, and return the URL up to its `/v1`.

    No error message repeats the URL or the value of a setting, because either may hold a secret.
    """
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise UsageError("a server's URL is http://HOST[:PORT][/PATH], or the same with https")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise UsageError(
            f"a server's URL takes no user, password or query; put its key in {KEY_VARIABLE}"
        )
    _check_settings(settings)
    path = parts.path.rstrip("/").removesuffix("/completions").removesuffix("/chat")
    return f"{parts.scheme}://{parts.netloc}{path.removesuffix('/v1')}/v1"


def _check_settings(settings: Mapping[str, object]) -> None:
    if unknown := sorted(set(settings) - set(SETTINGS)):
        raise UsageError(
            f"a server has no setting {', '.join(unknown)}. It has {', '.join(SETTINGS)}; "
            f"its key goes in {KEY_VARIABLE}"
        )
    for name, minimum in (("timeout", 0.001), ("retries", 0), ("concurrency", 1)):
        value = settings.get(name, minimum)
        types = (int, float) if name == "timeout" else (int,)
        if type(value) not in types or not value >= minimum:  # type: ignore[operator]
            raise UsageError(f"a server's {name} must be a number of at least {minimum}")
    tolerance = settings.get("tolerance", 1)
    if type(tolerance) not in (int, float) or not 0 < tolerance < math.inf:  # type: ignore[operator]
        raise UsageError("a server's tolerance must be a number above 0")
    counters = [settings[name] for name in _COUNTERS if name in settings]
    are_names = all(isinstance(c, str) and re.fullmatch(r"[\w:]+", c) for c in counters)
    if len(counters) == 1 or not are_names:
        raise UsageError(f"{' and '.join(_COUNTERS)} go together, and name Prometheus counters")
    for name in ("lossy", "stream", "assume_speculation"):
        if type(settings.get(name, True)) is not bool:
            raise UsageError(f"a server's {name} must be true or false")
    if settings.get("dtype", DTYPES[0]) not in DTYPES:
        raise UsageError(f"a server's dtype must be one of {', '.join(DTYPES)}")
    if not re.fullmatch(r"[A-Z]\w{0,15}", str(settings.get("key", "A"))):
        raise UsageError(f"key=NAME is no key itself: it picks the variable {KEY_VARIABLE}_NAME")
