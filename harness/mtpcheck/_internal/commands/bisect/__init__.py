"""`mtpcheck bisect`: finds the commit that introduced a finding.

Start with `command`, which turns the arguments into a finding and a probe. `search` bisects the
history, and `probes` test one commit for the finding.
"""
