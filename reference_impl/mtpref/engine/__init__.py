"""Serving: what runs in each step, and the step itself. Private."""
