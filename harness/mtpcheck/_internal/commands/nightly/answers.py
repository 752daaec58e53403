"""Keeps what an engine has answered tonight, so that no scenario is played twice.

A deeper profile repeats many scenarios of the one before it, and a search that was cut short
begins again from its start. Both get through what has been played at almost no cost.
"""

import json
from collections.abc import Callable

from mtpcheck._internal.commands.budget import OUT_OF_TIME, Budget
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_pool import Reply
from mtpcheck._internal.install.worker_process import Message, RefusedError, WorkerLostError
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.scenarios.protocols import SCENARIO_TYPES, Scenario

#: The worker's commands whose answers stay true for the rest of the night.
_REPEATABLE = ("judge", "investigate", "generate", "measure", "registered_models")


class Answers:
    """The interceptor of one engine's pools. It also ends a check's time between two requests."""

    def __init__(self) -> None:
        #: Once this has run out, only the requests that have been answered before get an answer.
        self.budget = Budget()
        #: By the engine's model and settings, the command, and its arguments.
        self._kept: dict[tuple[str, str, str], Reply | WorkerLostError] = {}

    def __call__(
        self, engine: Engine, command: str, arguments: Message, send: Callable[[], Reply]
    ) -> Reply:
        key = (repr(engine.choice), command, json.dumps(arguments))
        if key not in self._kept:
            if not self.budget.left:
                raise RefusedError(OUT_OF_TIME)
            if command not in _REPEATABLE:
                return send()
            try:
                self._kept[key] = send()
            except WorkerLostError as error:  # A hang must not cost its time limit twice.
                self._kept[key] = error
        answer = self._kept[key]
        if isinstance(answer, WorkerLostError):
            raise answer
        return answer

    def scenarios(self, engine: Engine, law: str) -> list[Scenario]:
        """List the law's scenarios that were played with this model, in the order of play."""
        requests = (
            json.loads(arguments)
            for choice, command, arguments in list(self._kept)
            if (choice, command) == (repr(engine.choice), "judge")
        )
        return [
            from_json(SCENARIO_TYPES[law], request["scenario"])
            for request in requests
            if request["law"] == law
        ]
