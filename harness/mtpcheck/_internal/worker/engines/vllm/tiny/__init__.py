"""Makes a seeded tiny model of any architecture that vLLM registers.

`configs` finds the architecture's config class and takes its defaults, `shrink` makes them small,
and `architectures` has what neither can know. `weights` fills the parameters of the model that vLLM
builds from that config. `drafters` has the configs of draft models.
"""
