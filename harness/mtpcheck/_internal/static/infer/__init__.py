"""Infers what an expression may hold, and which functions a call may reach.

The rules use `program.Program`. Behind it, `inference.Inference` answers on demand with the kinds
of value in `values`. It hands each kind of question to a resolver, such as `members` for
attributes and `results` for calls. The resolvers recurse through the `evaluator.Evaluator`
protocol, so none of them imports `inference`.
"""
