import pickle
from fractions import Fraction

import pytest

from mtpcheck._internal.static.parse import ir, storage
from mtpcheck._internal.static.parse.read_file import summarise


def test_a_summary_survives_a_round_trip():
    header = storage.loads(summarise(b"import os\nclass A(os.PathLike):\n    x: int = 1").header)
    assert header.classes[0].fields == [ir.Field("x", ir.Global("int"), ir.Const(1))]
    assert storage.loads(storage.dumps(header)) == header


@pytest.mark.parametrize("value", [..., 1j, 1.5, b"\xff", "\udcff"])
def test_every_kind_of_literal_can_be_stored(value):
    assert storage.loads(storage.dumps(ir.Const(value))) == ir.Const(value)


def test_two_uses_of_one_expression_stay_one_object():
    shared = ir.Param(0, "meta")
    first, second, equal = storage.loads(storage.dumps([shared, shared, ir.Param(0, "meta")]))
    assert first is second
    assert first is not equal


def test_a_class_from_outside_the_ir_is_not_loaded():
    with pytest.raises(pickle.UnpicklingError, match="Fraction does not belong"):
        storage.loads(storage.dumps(Fraction(1, 2)))
