"""A run as terminal text, HTML, Markdown and JUnit."""
