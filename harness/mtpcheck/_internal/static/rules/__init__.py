"""The source checks: `calls`, `aliasing` and `init`.

`catalogue` lists their rules, and `runner` runs them. Each check is a subpackage; start with its
`check` module, which adds findings to an `outcome.Outcome`. `notes` and `reachability` are shared.
"""
