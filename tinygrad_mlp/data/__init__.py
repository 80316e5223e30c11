"""The one way from a user's X, y and weights to checked, split and batched rows."""

from .batches import batches

__all__ = ["batches"]
