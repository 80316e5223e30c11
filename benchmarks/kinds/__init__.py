"""Models that are not plain stacks of layers. Each is written once, for every contender.

`models` has them, `kind` says what one consists of, and `ours` runs it on tinygrad_mlp. The peers'
sides are `jax_kinds` and `torch_kinds` in `peers/`.
"""
