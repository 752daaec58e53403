"""Compares `bind` with the interpreter itself."""

from hypothesis import given, settings
from hypothesis import strategies as st

from mtpcheck._internal.static.infer.binding import CallShape, bind
from mtpcheck._internal.worker.kernels.cuda.signature import Signature

NAMES = list("abcdef")


@st.composite
def signatures(draw):
    names = draw(st.permutations(NAMES))[: draw(st.integers(0, 5))]
    split = draw(st.integers(0, len(names)))
    positional, keyword_only = names[:split], names[split:]
    optional = positional[draw(st.integers(0, split)) :]
    optional += [name for name in keyword_only if draw(st.booleans())]
    return Signature(
        tuple(positional),
        draw(st.integers(0, split)),
        tuple(keyword_only),
        tuple(optional),
        draw(st.sampled_from([None, "args"])),
        draw(st.sampled_from([None, "kwargs"])),
    )


keywords = st.lists(st.sampled_from([*NAMES, "args"]), unique=True).map(tuple)

shapes = st.tuples(st.integers(0, 5), keywords).map(lambda parts: CallShape(*parts))


def raises(signature, positional, keywords):
    function = eval(f"lambda {signature.describe()[1:-1]}: None")
    try:
        function(*range(positional), **dict.fromkeys(keywords))
    except TypeError:
        return True
    return False


@settings(max_examples=2000, deadline=None)
@given(signatures(), shapes, st.integers(0, 1))
def test_a_call_fails_exactly_when_the_interpreter_says_so(signature, shape, implicit):
    expected = raises(signature, shape.positional + implicit, shape.keywords)
    assert bool(bind(signature, shape, implicit)) == expected


@settings(max_examples=1000, deadline=None)
@given(signatures(), shapes, shapes)
def test_a_failure_with_unknown_stars_holds_whatever_they_contain(signature, shape, hidden):
    is_open = shape._replace(more_positional=True, more_keywords=True)
    names = {*shape.keywords, *hidden.keywords}
    if not raises(signature, shape.positional + hidden.positional, names):
        assert not bind(signature, is_open)
