"""Digests of what a result depends on, so that only comparable results are compared or reused."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import mtpcheck
from mtpcheck._internal.commands.plan import Plan
from mtpcheck._internal.install.cache import output_of
from mtpcheck._internal.install.engines import Engine, find_engine
from mtpcheck._internal.results.law_record import LawRecord, digest
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.scenarios.extra_models import ExtraModel

_LIST_DISTRIBUTIONS = """
import importlib.metadata as m, sys
print(sys.version_info[:3])
print(*sorted({f"{d.metadata['Name']}=={d.version}".lower() for d in m.distributions()}))
"""


def empty_record(engine: Engine, plan: Plan, law: str) -> LawRecord:
    """Start a record. Its digests hold no path, as a baseline is used on other machines too."""
    choice = engine.choice
    model = choice.model and Path(choice.model).name
    setup = digest([engine.spec.name, model, choice.device or "cpu", choice.args])
    ours = engine.checkpoint if not engine.users_weights else None
    tiny = Path(ours).parent.name if ours else _config_to_shrink(engine)
    return LawRecord(law, setup, digest([mtpcheck.__version__, tiny]), plan.profile, plan.seed)


def empty_record_of_model(engine: Engine, plan: Plan, extra: ExtraModel) -> LawRecord:
    """Start the record of an extra model that runs beside this engine's default one."""
    own = empty_record(engine.with_extra(extra), plan, "decoding")
    return replace(own, setup=empty_record(engine, plan, "decoding").setup, model=extra.name)


def surroundings(engine: Engine) -> str:
    """Digest all that an engine's results depend on, apart from its own code."""
    choice, spec = engine.choice, engine.spec
    weights = sorted(Path(engine.users_weights).glob("*")) if engine.users_weights else []
    installed = output_of([engine.python, "-I", "-c", _LIST_DISTRIBUTIONS]).decode().split()
    return digest(
        [
            _own_code(),
            # The engine's own version may name the commit of the work tree.
            [name for name in installed if not name.startswith(spec.package)],
            {k: v for k, v in os.environ.items() if k.startswith(spec.environment_prefixes)},
            [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in weights],
            engine.tiny and [engine.tiny, _config_to_shrink(engine)],
            choice.device,
            choice.args,
            spec.plugin and _code_under(Path(spec.plugin)),
        ]
    )


def _config_to_shrink(engine: Engine) -> str:
    """Digest the user's config, if the tiny model is made from one."""
    path = Path(engine.tiny or "")
    return digest([path.read_bytes()]) if path.is_absolute() else ""


@cache
def _own_code() -> list[str]:
    """The reference engine counts too, as `compare` runs it beside the revision."""
    reference = find_engine(EngineChoice()).package
    return [_code_under(Path(mtpcheck.__file__).parent), _code_under(reference)]


def _code_under(path: Path) -> str:
    """The C++ headers count too, as kernels are interpreted against ours."""
    files = sorted([*path.rglob("*.py"), *path.rglob("*.h")]) if path.is_dir() else [path]
    return digest([file.read_bytes() for file in files])
