"""A small, plain LLM engine with multi-token prediction, used as vLLM is.

>>> llm = LLM(num_speculative_tokens=2)
>>> [output] = llm.generate([[5, 17, 3]], SamplingParams(temperature=0, ignore_eos=True))
>>> len(output.token_ids)
16
"""

from mtpref._errors import CheckpointError, RequestError
from mtpref._llm import LLM
from mtpref._outputs import RequestOutput, StepOutput
from mtpref._params import SamplingParams

__all__ = [
    "LLM",
    "CheckpointError",
    "RequestError",
    "RequestOutput",
    "SamplingParams",
    "StepOutput",
]
