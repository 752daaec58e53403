"""The catalogue of bugs that are injected into the reference engine."""
