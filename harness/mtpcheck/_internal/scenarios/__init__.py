"""Plain data that drives any engine, and the strategies that generate it."""
