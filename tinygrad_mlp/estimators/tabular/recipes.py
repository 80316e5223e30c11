"""The defaults, which follow from the number of rows. docs/tables.md says how they were chosen."""

from typing import Any

from .network import MemberRecipe

_SMALL = 3000  # rows; a table with more gets fewer epochs, larger batches and wider layers


def default_members(rows: int) -> int:
    return 8 if rows < 20_000 else 4


def default_recipes(rows: int, is_classifier: bool) -> list[MemberRecipe]:
    """The members take turns at these. Members that differ make fewer mistakes in common."""
    size = max(rows / _SMALL, 1)
    shared: dict[str, Any] = {
        "hidden_layer_sizes": (128 if rows < 100_000 else 192,) * 3,
        "epochs": max(round(48 / size**0.3), 6),
        "batch_size": min(
            max(rows // 12, 16), 128 if rows < 20_000 else 256 if rows < 10**6 else 512
        ),
        "learning_rate": 0.04 if is_classifier else 0.1,
        "weight_decay": 0.02,
        "dropout": 0.15 if is_classifier else 0.05,
        # As if three rows' labels were spread over all classes: nothing is ever ruled out.
        "label_smoothing": min(3 / rows, 0.02) if is_classifier else 0.0,
    }
    return [MemberRecipe(**shared, wave_scale=scale) for scale in (0.4, 0.8)]
