"""The command line. It parses arguments and prints results; the work is done in `commands`.

Start with `main`. Each command has a module whose `register` declares its arguments. These modules
import what they run only once their command is chosen, so that `mtpcheck scan` starts without
Hypothesis, NumPy or torch.
"""
