"""The `aliasing` check: a callee writes to an object that another name still holds.

Start with `check`. `effects` works out what a callee writes to in its arguments, and `holders`
decides whether a second name for the argument later sees that write.
"""
