"""Findings, verdicts and runs, and their file formats."""
