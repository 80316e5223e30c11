"""Each model as its own manual would have it used. Preparing the table counts as fitting."""

from collections.abc import Callable
from typing import Any

import pandas as pd

Predictor = Callable[[pd.DataFrame], Any]  # gives probabilities, or numbers

_MOST_LEVELS = 254  # HistGradientBoosting takes 255, and one stands for all the others


def _text_columns(X: pd.DataFrame) -> list[str]:
    return [name for name in X if X[name].dtype.kind == "O"]


def _filled(X: pd.DataFrame) -> pd.DataFrame:
    return X.assign(**{name: X[name].astype(object).fillna("?") for name in _text_columns(X)})


def _predictor(model: Any, classes: bool, prepare: Callable[[Any], Any]) -> Predictor:
    return lambda X: (model.predict_proba if classes else model.predict)(prepare(X))


def ours(X: pd.DataFrame, y: Any, classes: bool) -> Predictor:
    from tinygrad_mlp.estimators import TabularClassifier, TabularRegressor

    model = (TabularClassifier if classes else TabularRegressor)(random_state=0, verbose=False)
    return _predictor(model.fit(X, y), classes, lambda X: X)


def catboost(X: pd.DataFrame, y: Any, classes: bool) -> Predictor:
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostClassifier if classes else CatBoostRegressor
    model = kind(cat_features=_text_columns(X), verbose=0, allow_writing_files=False)
    return _predictor(model.fit(_filled(X), y), classes, _filled)


def gradient_boosting(X: pd.DataFrame, y: Any, classes: bool) -> Predictor:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    levels = {name: X[name].value_counts().index[:_MOST_LEVELS] for name in _text_columns(X)}

    def prepare(X: pd.DataFrame) -> pd.DataFrame:
        return X.assign(**{name: known.get_indexer(X[name]) for name, known in levels.items()})

    kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    model = kind(categorical_features=X.columns.isin(levels), random_state=0)
    return _predictor(model.fit(prepare(X), y), classes, prepare)


def realmlp(X: pd.DataFrame, y: Any, classes: bool) -> Predictor:
    """It takes no gaps among numbers. Its best epoch is chosen by the figure that is scored."""
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    medians = X.median(numeric_only=True)

    def prepare(X: pd.DataFrame) -> pd.DataFrame:
        return _filled(X).fillna(medians)

    if classes:
        model = RealMLP_TD_Classifier(val_metric_name="cross_entropy", use_ls=False, random_state=0)
    else:
        model = RealMLP_TD_Regressor(random_state=0)
    return _predictor(model.fit(prepare(X), y, cat_col_names=_text_columns(X)), classes, prepare)


CONTENDERS = {
    "tinygrad_mlp": ours,
    "CatBoost": catboost,
    "HistGradientBoosting": gradient_boosting,
    "RealMLP": realmlp,
}
