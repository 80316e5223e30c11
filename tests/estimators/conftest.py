import pytest
from sklearn import datasets
from sklearn.preprocessing import scale


@pytest.fixture(scope="session")
def tables():
    """Scaled float64 data by name. The tests must not write to it."""
    loaded = {
        name: getattr(datasets, f"load_{name}")(return_X_y=True)
        for name in ("iris", "digits", "breast_cancer", "diabetes", "linnerud")
    }
    loaded["multilabel"] = datasets.make_multilabel_classification(230, random_state=0)
    for name in ("diabetes", "linnerud"):
        loaded[name] = loaded[name][0], scale(loaded[name][1])
    tables = {name: (scale(X), y) for name, (X, y) in loaded.items()}
    for X, y in tables.values():
        X.flags.writeable = y.flags.writeable = False
    return tables
