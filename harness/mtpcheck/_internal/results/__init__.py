"""The data that checks produce and reports read, and the files in which it is stored.

Start with `model`, which defines `Finding`, `CheckResult` and `Run`.

What a worker sends back:

    outputs, step_trace    what an engine generated, and what each of its steps did
    judgement              what a law says of one scenario
    pictures               the data from which the HTML report illustrates a finding
    evidence, debugging    the messages for locating a bug, and for the debugger

Files (`records` turns their JSON into dataclasses):

    result_file, replay, history
    baseline               with `law_record`, its record of a law, and `baseline_paths`

How findings relate to each other:

    changes                which are new, known or fixed, from run to run
    shards, merged_gates   merging the parts of one run
    confirmed              the findings of several checks that are one bug
    source_pairing         which source findings are old ones; `source_tree` reads the code for it
    kernel_faults          which come from kernels, and which end a scenario
    finding_names          the names by which a test selects them

The rest are helpers for both processes: `bias_evidence` is the statistical test for biased
sampling, `top_logprobs` says which logprobs can be compared, and `values` and `text_table` format
text.

Both the main process and the worker import this package, and the worker runs under the engine's
own Python. So the code here must run on Python 3.10, with only the standard library and NumPy.
"""
