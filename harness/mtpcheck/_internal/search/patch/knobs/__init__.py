"""The ways in which steering can change a scenario of each law. Start with `knob.py`."""
