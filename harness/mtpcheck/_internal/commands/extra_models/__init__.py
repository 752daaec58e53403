"""Runs `decoding` on further models and draft methods, once it has run on the default model.

Start at `search.py`. `choice.py` lists what a profile runs, `changed.py` adds what a change
touches, `model_run.py` plays one model's scenarios, and `merge.py` joins the models' findings.
"""
