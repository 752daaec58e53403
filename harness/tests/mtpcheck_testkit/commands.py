"""Finds the example commands in help texts and in the manual."""

import re
import shlex


def commands_in(text):
    """Returns the arguments of each `mtpcheck` command line in a text."""
    lines = re.findall(r"^\s*mtpcheck ([a-z]+\b(?:.*\\\n)*.*)", text, re.MULTILINE)
    commands = [re.split(r" [|>] ", line.replace("\\\n", ""))[0] for line in lines]
    return [shlex.split(command, comments=True) for command in commands]
