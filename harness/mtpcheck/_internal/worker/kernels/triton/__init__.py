"""Runs a Triton kernel's own source on NumPy, with all programs of a launch at once.

Triton's interpreter takes milliseconds for each program, and a law needs a million programs. Here
a value holds every program's, and two guesses make that fast. Each is checked as the kernel runs,
and if it proves wrong, the stores so far are undone and the kernel starts again:

- All programs take the same branches. If not, they are split by the branch that they take.
- Only the first lanes of a wide block are in use. If not, more lanes are computed.
"""
