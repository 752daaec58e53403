"""A run as terminal text, HTML and JUnit."""
