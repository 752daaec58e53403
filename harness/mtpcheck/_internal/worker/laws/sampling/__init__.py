"""The `sampling` law: speculative sampling has the target's distribution."""
