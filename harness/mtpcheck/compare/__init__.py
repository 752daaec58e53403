"""Two engines on the same prompts: where they first differ, and whether that is a near tie."""
