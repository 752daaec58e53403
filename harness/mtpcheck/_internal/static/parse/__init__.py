"""Reads one Python file into a summary, without looking at any other file.

Start with `ir`, which defines what a summary holds. `read_file.summarise` builds one in a single
pass over the syntax tree, and `storage` turns it into bytes.
"""
