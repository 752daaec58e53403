"""`mtpcheck bisect`: finds the commit that introduced a finding.

Start with `command`, which turns the arguments into a finding and a probe. `search` bisects the
history, `probes` test one commit for the finding, and `git` reads commits without touching the
user's checkout.
"""
