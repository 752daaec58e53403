"""The catalogue of faults."""

from mtpcheck._internal.commands.faults.definitions import load_faults

FAULTS = load_faults()


def test_there_are_at_least_fifty_faults_with_distinct_names():
    assert len({fault.name for fault in FAULTS}) == len(FAULTS) >= 50


def test_the_catalogue_spans_the_families():
    assert len({fault.family for fault in FAULTS}) == 11


def test_every_fault_applies_and_compiles(edited):
    for fault in FAULTS:
        path = edited(*fault.edits) / "mtpref" / fault.edits[0].file
        assert compile(path.read_text(), fault.name, "exec")
