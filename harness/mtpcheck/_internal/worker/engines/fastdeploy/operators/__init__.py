"""NumPy stand-ins for FastDeploy's compiled operators, a module for each stage of a step.

A stand-in does what its kernel does, even where that is wrong: the laws judge the engine.
"""
