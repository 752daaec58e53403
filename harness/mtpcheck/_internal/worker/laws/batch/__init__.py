"""The `batch` law: every field and every output stays with its request."""
