"""The `calls` check: does every call bind to the signature of what it calls?

Start with `check`, which binds each call to all of its possible targets (`failures`). For the few
calls that fail for some target, `candidates` works out which targets can really be reached, and
`judge` decides between an error, a warning and nothing. `findings` and `fixes` write the report.
"""
