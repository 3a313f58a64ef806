"""The built-in models, one package per family. Each model implements the hooks of `halfstar.training.algorithm`.

Models work on user and item indices, and on ratings normalized to the range 1 to 5. A score is a prediction on that
scale. `entity` is `USERS` or `ITEMS`, so `1 - entity` is the opposite one.

Constants marked "tuned" belong to defaults that were compared on validation splits of the benchmark's training sets
(docs/benchmarks.md). That comparison does not show that each constant is individually optimal.
"""
