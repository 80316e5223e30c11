"""The file format, which docs/files.md describes.

It sits below `training`, whose checkpoints write it, and `io`, which reads it back.
"""

from .saving import save

__all__ = ["save"]
