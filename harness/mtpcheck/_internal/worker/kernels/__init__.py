"""Interpreters and readers of GPU kernels. They know nothing about any engine.

`triton` runs the source of Triton kernels on NumPy. `cuda` reads the declarations of C++ operators.
"""
