"""Opens what version 1 saved. `paths` finds a pickle's classes, and the rest upgrade its state."""

from . import files, paths, pickles  # noqa: F401

paths.install()
