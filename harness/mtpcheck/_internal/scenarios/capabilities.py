"""What an engine can do, as one typed record.

An adapter fills in the record, and laws and scenario plans read it. Neither needs to know which
engine it is checking. The record has a section for each law, because setting a law up can be slow
or can fail by itself. The worker sends each section to the main process once in a run.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from mtpcheck._internal.scenarios.decoding import VARIANT_FIELDS, DecodingScenario
from mtpcheck._internal.scenarios.params import changed
from mtpcheck._internal.scenarios.request_options import OPTION_NAMES
from mtpcheck._internal.scenarios.sampling_capabilities import SamplingCapabilities

#: The largest logprob tolerance that counts as exact arithmetic. With more noise than this, ties
#: between tokens are common, and a seed no longer fixes the sampled tokens.
EXACT_TOLERANCE = 1e-3

_ON_OFF_FEATURES = (
    "async_scheduling", "graph_padding", "chunked_prefill", "prefix_cache", "preemption",
    "reorder", "logprobs", "draft_logprobs",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class BatchCapabilities:
    """Which persistent batches the engine has."""

    #: Whether the engine has a function that puts outputs back in the scheduler's order.
    has_recovery: bool = False
    #: Other batches than the usual one, such as that of a multimodal model or a second runner.
    variants: tuple[str, ...] = ()
    #: Whether the variants matter as much as the usual batch. Drawn scenarios are then shared
    #: among all of them, and a variant that cannot be set up stops the law.
    variants_are_peers: bool = False
    #: The variant that, in other releases, is this release's usual batch. A replay may name it.
    usual_variant: str = ""


@dataclass(frozen=True, kw_only=True)
class MetadataCapabilities:
    """Which attention metadata the engine can build."""

    #: The kinds of attention that a KV cache group can have, the plainest first.
    kinds: tuple[str, ...] = ()
    #: Other ways in which the engine can run a step, such as a second model runner.
    variants: tuple[str, ...] = ()
    #: The kinds that cannot be built here, each with the reason.
    unsupported: dict[str, str] = field(default_factory=dict)
    #: How many KV cache groups a step can have.
    max_groups: int = 3
    #: Whether scenarios share a model runner, whose buffers may carry values from one to the next.
    reuses_runner: bool = False


@dataclass(frozen=True, kw_only=True)
class DecodingCapabilities:
    """How the whole engine generates tokens, and which of its features scenarios can use."""

    vocab_size: int = 0
    eos_token_ids: tuple[int, ...] = ()
    #: The logprobs of one token from two correct runs differ by less than this.
    tolerance: float = 0.0
    #: The numbers of MTP layers that a scenario can ask for.
    mtp_layers: tuple[int, ...] = (1,)
    #: The number of tensor-parallel ranks.
    ranks: int = 1
    #: The smallest KV block that the engine accepts. It is at least 4.
    min_block_size: int = 4
    #: The fields of `Settings` that the user has fixed, with their values.
    pinned: dict[str, Any] = field(default_factory=dict)
    #: The features that no scenario can have, each with the reason. `fit` removes those that are
    #: a field of `Settings`, `Params` or `Request`, and "chunked_prefill".
    unsupported: dict[str, str] = field(default_factory=dict)
    #: Values of features that the engine refuses together, or of which it then drops one.
    incompatible: tuple[dict[str, int], ...] = ()
    #: The fields of `RequestOptions` that scenarios can use.
    options: tuple[str, ...] = ()
    #: Why scenarios cannot use others. One that has no reason here is not a feature of the engine.
    missing_options: dict[str, str] = field(default_factory=dict)
    #: For those of `VARIANT_FIELDS` that the engine has, the values besides the default.
    variants: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    #: The verifiers in `variants` that are lossless only for greedy requests.
    greedy_verifiers: tuple[str, ...] = ()
    #: The names in the engine's own list of sampling parameters.
    engine_params: tuple[str, ...] = ()
    #: Whether the engine only takes whole requests, and so cannot be driven step by step.
    black_box: bool = False
    #: Whether the model has layers that keep a state in place of keys and values.
    has_recurrent_state: bool = False
    #: Whether the engine can run a dummy step between real ones.
    has_dummy_steps: bool = False
    #: How the engine drafts. Only the drafts of "mtp" can be held against another engine's.
    draft_method: str = "mtp"
    #: If drafts are copied from the request's own tokens, the place of the first such draft in a
    #: step. A model proposes those before it.
    first_looked_up_draft: int | None = None
    #: Whether a step has fewer drafts if there is less to copy.
    draft_count_varies: bool = False
    #: Whether a request's drafts may depend on other requests, so that none is known to be wrong.
    drafts_from_other_requests: bool = False
    #: Whether the drafter applies a request's logit bias and penalties.
    applies_params_to_drafts: bool = False
    #: Whether the engine may speculate whatever `Settings.drafts` says, as a server does.
    always_speculates: bool = False
    #: Whether the engine verifies only the first drafts when it is short of tokens or blocks.
    trims_drafts: bool = False
    #: Whether placeholders for drafts use up a seeded request's random numbers, as drafts do.
    placeholders_use_draws: bool = False
    #: Whether the engine drafts nothing once the drafts would not all fit a request's limit.
    stops_drafting_near_limit: bool = False
    #: Whether the engine leaves drafts beyond a request's end unverified, and so unaccepted.
    stops_verifying_at_end: bool = False
    #: Whether the engine closes reasoning by overwriting tokens that it has already verified.
    overwrites_verified_tokens: bool = False
    #: Whether the drafter's logit margins agree between correct runs, so that a change is a bug.
    stable_logit_margins: bool = False
    #: Whether the model's end token ends a request even if the request asks to ignore it.
    cannot_ignore_eos: bool = False
    #: If sampled output is not meant to have the target's distribution, the reason.
    lossy: str | None = None
    #: The share of a profile's drawn scenarios that this engine has time for.
    effort: float = 1.0

    @property
    def block_size(self) -> int:
        """The size of a KV block in planned scenarios."""
        return int(self.pinned.get("block_size", self.min_block_size))

    @property
    def seed_fixes_tokens(self) -> bool:
        """Whether a seeded request must sample the same tokens in every batch."""
        exact = self.tolerance <= EXACT_TOLERANCE
        unsteady_drafts = self.drafts_from_other_requests or self.draft_count_varies
        return exact and not self.lossy and not unsteady_drafts

    @property
    def features(self) -> dict[str, list[int]]:
        """The features whose combinations a run must cover, each with its possible values."""
        features = {name: [0, 1] for name in _ON_OFF_FEATURES if name not in self.unsupported}
        features["drafts"] = [1, 2, 3]
        for name, value in self.pinned.items():
            if name in features:
                features[name] = [int(value)]
        if "chunk" in self.pinned:  # The user's chunk may be longer than any prompt.
            features.pop("chunked_prefill", None)
        never_drafts = features["drafts"] == [0] and not self.always_speculates
        if never_drafts and "draft_logprobs" in features:
            features["draft_logprobs"] = [0]
        return features

    def may_sample(self, verifier: str) -> bool:
        """Say whether a seed fixes a request's tokens under this value of `Settings.verifier`."""
        return self.seed_fixes_tokens and verifier not in self.greedy_verifiers

    def lacks(self, scenario: DecodingScenario) -> set[str]:
        """Return the scenario's options and variants that the engine does not have."""
        variants = {
            name
            for name, value in changed(scenario.settings).items()
            if name in VARIANT_FIELDS and value not in self.variants.get(name, ())
        }
        return variants | (scenario.features().intersection(OPTION_NAMES) - set(self.options))

    def fit(self, scenario: DecodingScenario) -> DecodingScenario:
        """Return the scenario with the pinned settings, and without unsupported features."""
        missing = {"chunk" if name == "chunked_prefill" else name for name in self.unsupported}
        if not self.has_dummy_steps:
            missing.add("dummy_steps")
        scenario = scenario.without(missing | self.lacks(scenario))
        requests = list(scenario.requests)
        if "stop_sequences" in missing:
            requests = [replace(r, stop="token") if r.stop == "sequence" else r for r in requests]
        if "stop_token_ids" in missing:
            requests = [replace(r, stop="sequence") if r.stop == "token" else r for r in requests]
        return DecodingScenario(replace(scenario.settings, **self.pinned), tuple(requests))


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What an engine can do. The section of a law that was not set up keeps its defaults."""

    batch: BatchCapabilities = field(default_factory=BatchCapabilities)
    metadata: MetadataCapabilities = field(default_factory=MetadataCapabilities)
    decoding: DecodingCapabilities = field(default_factory=DecodingCapabilities)
    sampling: SamplingCapabilities = field(default_factory=SamplingCapabilities)
