"""The adapter for the reference engine, `mtpref`.

It is the shortest complete adapter, and so the one to read before writing another. `backend` makes
a driver for each law, and each driver is in the module with that law's name.
"""
