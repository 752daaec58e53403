"""Two engines on the same prompts: where they differ, and whether noise can explain it."""
