"""`mtpcheck.testing` on a server."""

import pytest

from mtpcheck.testing import DecodingScenario, Engine, NotRunError, Request, Settings


def test_a_file_with_a_text_prompt_is_checked_and_a_setting_is_refused(
    server, tiny_model, tmp_path
):
    (tmp_path / "case.toml").write_text('[[requests]]\nprompt = "t5 t9"\nmax_tokens = 4')
    with Engine(server.url, model=tiny_model) as engine:
        scenario = engine.load(tmp_path / "case.toml")
        engine.check(scenario)
        assert len(engine.generate(scenario).outputs["A"].tokens) == 4
        with pytest.raises(NotRunError, match="a server's settings and steps are its own"):
            engine.check(DecodingScenario(Settings(drafts=2), (Request((5,), 4),)))
