"""The `sampling` law: speculative sampling must have the target model's distribution.

The check is in `law`, what it samples from in `toy_models`, and its statistical test in
`results.bias_evidence`.
"""
