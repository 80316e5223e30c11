"""From a raw table to a bag of MLPs.

`cells` and `columns` turn a table into a matrix, and `features` scales that. `network` is one
member, `members` trains them, and `base` and `estimators` are what users call.
"""

from .estimators import TabularClassifier, TabularRegressor

__all__ = ["TabularClassifier", "TabularRegressor"]
