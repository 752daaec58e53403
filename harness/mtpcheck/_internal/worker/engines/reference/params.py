"""Converts a scenario's sampling parameters to the reference engine's."""

from mtpcheck._internal.scenarios.params import Params
from mtpref import SamplingParams


def sampling_params(params: Params, max_tokens: int) -> SamplingParams:
    bias = {entry.token: entry.amount for entry in params.logit_bias}
    return SamplingParams(**{**vars(params), "logit_bias": bias}, max_tokens=max_tokens)
