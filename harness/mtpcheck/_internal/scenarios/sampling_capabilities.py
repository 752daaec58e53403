"""The section of an engine's capabilities that the `sampling` law reads."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class SamplingCapabilities:
    """How the engine drafts and verifies sampled tokens."""

    #: What cannot be tested, each with the reason. Scenarios leave out the fields of `Params`.
    unsupported: dict[str, str] = field(default_factory=dict)
    #: The setting under which verification is lossy by design, if the user chose one.
    lossy: str | None = None
    #: Other ways in which the engine can draft or verify.
    variants: tuple[str, ...] = ()
    #: Further ways, which share most of their code with those. They are not played with every
    #: sampling parameter, nor in the `quick` profile.
    minor_variants: tuple[str, ...] = ()
    #: Whether the driver can spread the toy tokens over a wide vocabulary.
    has_wide_vocabulary: bool = False
    #: The share of a profile's rounds and drawn scenarios that this engine has time for.
    effort: float = 1.0

    @property
    def all_variants(self) -> tuple[str, ...]:
        """Every way to draft and verify. The first is the engine's default, which has no name."""
        return ("", *self.variants, *self.minor_variants)
