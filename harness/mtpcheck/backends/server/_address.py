"""A server's URL, and where its key comes from."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from mtpcheck._errors import UsageError

#: The key is read from here alone, so that no command line, result or replay file holds it.
KEY_VARIABLE = "MTPCHECK_API_KEY"
SETTINGS = ("name", "dtype", "lossy", "timeout", "retries", "concurrency", "stream")


def is_url(engine: str) -> bool:
    return "://" in engine


def base_url(given: str, settings: Mapping[str, object]) -> str:
    """The URL up to its `/v1`. No message repeats it, as it may hold a secret."""
    try:
        parts = urlsplit(given.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise UsageError("a server's URL is http://HOST[:PORT][/PATH], or the same with https")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise UsageError(
            f"a server's URL takes no user, password or query; put its key in {KEY_VARIABLE}"
        )
    if unknown := sorted(set(settings) - set(SETTINGS)):
        raise UsageError(
            f"a server has no setting {', '.join(unknown)}. It has {', '.join(SETTINGS)}; "
            f"its key goes in {KEY_VARIABLE}"
        )
    for name, least in (("timeout", 0.001), ("retries", 0), ("concurrency", 1)):
        value, kinds = settings.get(name, least), (int, float) if name == "timeout" else (int,)
        if type(value) not in kinds or not value >= least:  # type: ignore[operator]
            raise UsageError(f"a server's {name} must be a number of at least {least}")
    path = parts.path.rstrip("/").removesuffix("/completions").removesuffix("/chat")
    return f"{parts.scheme}://{parts.netloc}{path.removesuffix('/v1')}/v1"
