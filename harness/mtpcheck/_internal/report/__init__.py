"""Renders results for people and for CI systems.

`terminal` prints one run, and `junit` writes runs as JUnit XML. `html` and `markdown` show several
engines against their earlier runs; start with `dashboard`, which works out what both of them show.
`page_data`, `finding_ids` and `replay_target` prepare the data that the scripts in `page/` draw.

`scan` is the text of `mtpcheck scan`, `sarif` and `github` list findings for code hosts, and `lcov`
is line coverage. `python_source` writes the source of an exported test, and `progress` reports on a
command while it runs. `verdict`, `basis`, `matrix`, `patch`, `steps` and `text` have the wording
that several formats share.
"""
