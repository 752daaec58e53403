"""Reads CUDA and C++ operator sources as text, without compiling them.

Start with `declarations`, which finds the Python signature of each operator. Both the source scan
and the engine's worker use it, so this package imports only the standard library.
"""
