"""How a forked worker gets another model than the process that imported the engine."""

from abc import ABC, abstractmethod

from mtpcheck._internal.scenarios.extra_models import RegisteredModel
from mtpcheck._internal.worker.engines.protocol import Options


class ModelChooser(ABC):
    """A backend whose constructor can run only once in a process. Others are constructed again."""

    @abstractmethod
    def choose_model(self, options: Options) -> None:
        """Take these options in place of the constructor's. No driver has been made yet."""

    def registered_models(self) -> list[RegisteredModel]:
        """List the architectures and draft methods of the engine, as far as it has a registry."""
        return []
