"""The adapter for the reference engine."""
