"""A bug of `decoding` keeps its name from search to search, and a new one gets its own."""

import json
from dataclasses import asdict

import pytest
from hypothesis.database import InMemoryExampleDatabase

from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.scenarios.capabilities import Capabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.search.example_database import ExampleStore
from mtpcheck._internal.search.search import Search


def case(length, **settings):
    return DecodingScenario(Settings(drafts=1, **settings), (Request((1,) * length, 1),))


def engine(**bugs):
    """Each bug is a field, and the scenarios in which it is wrong. Only the first one shows."""

    def judge(scenario):
        length = len(scenario.requests[0].prompt)
        fields = [name for name, shows in bugs.items() if shows(scenario.settings, length)]
        return Judgement([Finding("decoding", "wrong", "error", "", subject=f) for f in fields[:1]])

    return judge


@pytest.fixture
def database():
    return InMemoryExampleDatabase()


@pytest.fixture
def night(database):
    def run(judge, *scenarios, shrink=True):
        search, memory = Search(judge), ExampleStore(database, "decoding", "engine", Capabilities())
        memory.recall(search)
        search.play(scenarios)
        if shrink:
            search.shrink()
        memory.update(search)
        run.notes = [note.text for witness in search.witnesses for note in witness.finding.notes]
        return [witness.finding.subject for witness in search.witnesses]

    return run


def long(settings, length):
    return settings.reorder and length >= 9


def test_another_of_its_symptoms_does_not_rename_a_bug(night):
    def tokens(settings, length):
        return settings.reorder and length in (5, 40)

    judge = engine(tokens=tokens, logprobs=long)
    first = night(judge, case(9, reorder=True), case(40, reorder=True))
    assert first == ["logprobs with reorder"]
    assert night(judge, case(5, reorder=True)) == first


def test_a_night_with_no_time_to_shrink_keeps_the_name(night):
    first = night(engine(tokens=long), case(9, reorder=True))
    assert night(engine(tokens=long), case(20, reorder=True), shrink=False) == first


def test_a_symptom_that_first_shows_while_a_crash_is_shrunk_is_named_too(night):
    def judge(scenario):
        if len(scenario.requests[0].prompt) < 40 or not scenario.settings.reorder:
            return engine(tokens=long)(scenario)
        return Judgement([Finding("decoding", "crash", "error", "", subject="IndexError")])

    assert night(judge, case(40, reorder=True)) == ["IndexError", "tokens with reorder"]


def test_a_new_symptom_is_a_finding_though_it_needs_what_an_old_bug_needs(night):
    night(engine(tokens=long), case(9, reorder=True))
    judge = engine(logprobs=lambda settings, length: length == 30 and settings.reorder, tokens=long)
    found = night(judge, case(30, reorder=True, chunk=4))
    assert found == ["tokens with reorder", "logprobs with reorder"]


def test_an_old_symptom_with_fewer_features_is_a_finding_too(night):
    night(engine(tokens=long), case(9, reorder=True))
    judge = engine(tokens=lambda settings, length: long(settings, length) or length == 3)
    assert night(judge, case(3)) == ["tokens with reorder", "tokens"]
    assert night.notes == ["it may be another form of 'tokens with reorder'"]


def test_a_name_outlasts_a_bug_that_hides_it_and_goes_with_its_own(night, database):
    first = night(engine(tokens=long), case(9, reorder=True))
    assert night(engine(drafts=long, tokens=long)) == ["drafts with reorder"]
    assert night(engine(tokens=long), shrink=False) == first
    assert night(engine()) == []
    assert not any(database.data.values())


def test_a_scenario_that_was_stored_without_symptoms_is_played(night, database):
    night(engine(tokens=long), case(9, reorder=True))
    (key,) = database.data
    database.data[key].clear()
    for value in (asdict(case(9, reorder=True)), [], {**asdict(case(1)), "symptoms": [["a"]]}):
        database.save(key, json.dumps(value).encode())
    assert night(engine(tokens=long)) == ["tokens with reorder"]
    assert len(database.data[key]) == 1


def test_listing_the_witnesses_does_not_go_through_every_scenario_again():
    class Counted(dict):
        def __getitem__(self, scenario):
            looked_up.append(scenario)
            return super().__getitem__(scenario)

    looked_up, search = [], Search(engine(tokens=long), lambda search: search.witnesses)
    search.judgements = Counted()
    search.play(case(length, reorder=True) for length in range(1, 51))
    assert len(search.witnesses) == 1
    assert len(looked_up) < 200


@pytest.mark.parametrize("settings", [{"feed_normed_state": True}, {"mask_first_embedding": False}])
def test_examples_under_a_released_key_with_reference_settings_are_recalled(
    night, database, settings
):
    scenario = DecodingScenario(Settings(reorder=True), (Request(tuple(range(9)), 2),))
    named = night(engine(tokens=long), scenario)
    ((key, values),) = [(key, list(values)) for key, values in database.data.items() if values]
    released = json.loads(key)
    released[2][1]["reference_settings"] = settings
    for value in values:
        database.move(key, json.dumps(released, sort_keys=True).encode(), value)
    assert night(engine(tokens=long)) == named == ["tokens with reorder"]
