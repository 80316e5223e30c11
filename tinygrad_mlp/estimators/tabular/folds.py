"""Which rows each member trains on, and which it holds out."""

from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from ...kernels.storage import Array

Fold = tuple[Array, Array]

_LEAST_FOLDS = 4  # fewer would leave a member too few rows to train on


def random_splits(
    count: int, rows: Array, labels: Array | None, groups: Array | None, rng: np.random.Generator
) -> list[Fold]:
    """`count` splits of `rows`. Each fold has its share of each label, or else whole groups."""
    if groups is None:
        order = rng.permutation(len(rows))
        if labels is not None:
            order = order[labels[rows][order].argsort(kind="stable")]
        turns = order.argsort()
    else:
        _, places, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
        turns = np.lexsort([rng.random(len(sizes)), -sizes]).argsort()[places]
    folds = min(max(count, _LEAST_FOLDS), int(turns.max()) + 1)
    if folds < 2:
        what = "sample" if groups is None else "group"
        raise ValueError(f"there is only 1 {what}, so nothing can be held out to stop on")
    held = [turns % folds == fold % folds for fold in range(count)]
    return [(rows[~mask], rows[mask]) for mask in held]


def given_splits(cv: Any, counts: Array, labels: Array | None, groups: Array | None) -> list[Fold]:
    """The splits of a scikit-learn `cv`, with only the rows that `counts` marks."""
    splitter = check_cv(cv, labels, classifier=labels is not None)
    places = np.arange(len(counts))
    splits = [
        (places[train][counts[train]], places[held][counts[held]])
        for train, held in splitter.split(places[:, None], labels, groups)
    ]
    if not splits or not all(len(train) and len(held) for train, held in splits):
        raise ValueError("each split of cv needs rows of some weight to train on, and to hold out")
    return splits
