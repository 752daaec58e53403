"""The data that checks produce and reports read, and the files in which it is stored.

Start with `model`, which defines `Finding`, `CheckResult` and `Run`.

    outputs, judgement     what an engine generated, and what a law says of one scenario
    pictures               the data from which the HTML report illustrates a finding
    bias_evidence          the statistical test for biased sampling
    result_file, replay,   the file formats; `records` turns their JSON into dataclasses
    baseline, history
    source_pairing         which source findings are old ones; `source_tree` reads the code for it,
                           and `baseline_paths` finds the file that an entry names
    changes, shards,       relate findings to each other: across runs, across shards, and
    confirmed              across checks

Both the main process and the worker import this package, and the worker runs under the engine's
own Python. So the code here must run on Python 3.10, with only the standard library and NumPy.
"""
