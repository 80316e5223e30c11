"""The benchmark: `python -m tinygrad_mlp.bench`.

`workloads` and `tasks` say what is computed, `ours` and the peers compute it, `cases` pairs them
with targets, `harness` and `scaling` time them, and `report`, `tables` and `chart` show the result.
"""
