"""The steps by which `compare/prompts.py` turns the user's file into token ids.

`records` splits a file into JSON values, rows or lines. `shapes` finds the text, the token ids or
the conversation in each. `chat` applies the model's chat template, and `limits` checks the lengths.
"""
