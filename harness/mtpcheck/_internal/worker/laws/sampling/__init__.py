"""The `sampling` law: speculative sampling must have the target model's distribution.

The check is in `law`, and its statistical test is in `results.bias_evidence`.
"""
