"""Renders results for people and for CI systems.

`terminal` prints one run, and `junit` writes runs as JUnit XML. `html` and `markdown` show several
engines against their earlier runs; start with `dashboard`, which works out what both of them show.
`scan`, `sarif` and `github` are the output formats of `mtpcheck scan`, and `progress` reports on a
command while it runs. `verdict`, `basis`, `matrix`, `patch` and `text` word what several of them
show.
"""
