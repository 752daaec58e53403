"""Engines behind one protocol, each in a worker process under its own interpreter."""
