"""A reference engine for multi-token prediction."""
