"""The parts of a transformer, and the metadata that attention reads. Private."""
