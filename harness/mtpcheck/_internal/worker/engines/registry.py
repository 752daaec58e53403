"""The engines that mtpcheck has an adapter for. A new engine is a new folder and an entry here."""

from mtpcheck._internal.worker.engines.fastdeploy.spec import FASTDEPLOY
from mtpcheck._internal.worker.engines.reference.spec import REFERENCE
from mtpcheck._internal.worker.engines.vllm.spec import VLLM

ENGINES = {spec.name: spec for spec in (REFERENCE, VLLM, FASTDEPLOY)}
