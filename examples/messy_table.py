"""An analyst's whole job on a messy table: gaps, text columns, and rare labels that are strings.

    python examples/messy_table.py                  train and save, then predict in a new process
    python examples/messy_table.py --predict FILE   only load a saved pipeline and predict

The table is made up, so that the example needs no download. It needs pandas.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import balanced_accuracy_score, classification_report
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tinygrad_mlp.estimators import MLPClassifier

NEW_ORDERS = pd.DataFrame(
    {
        "amount": [35.0, 900.0, np.nan],
        "account_days": [800.0, 2.0, 300.0],
        "items": [1, 2, 9],
        "channel": ["store", "web", "kiosk"],  # no order in the training data came from a kiosk
        "category": ["books", "electronics", "clothes"],
    }
)


def orders(rows: int = 20_000) -> tuple[pd.DataFrame, pd.Series]:
    """Orders of a shop, and what became of each. A tenth of most columns is missing."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "amount": rng.lognormal(4, 1, rows).round(2),
            "account_days": rng.exponential(400, rows).round(),
            "items": rng.geometric(0.4, rows),
            "channel": rng.choice(["web", "app", "store"], rows),
            "category": rng.choice(["books", "clothes", "electronics", "garden"], rows),
        }
    )
    suspect = (table.amount > 150) & (table.account_days < 80) & (table.channel != "store")
    undecided = (table.category == "clothes") & (table["items"] > 3)
    chance = rng.random(rows)
    outcome = np.select(
        [chance < np.where(suspect, 0.8, 0.001), chance < np.where(undecided, 0.8, 0.01)],
        ["fraud", "returned"],
        "kept",
    )
    for column in table.columns.drop("items"):
        table[column] = table[column].mask(rng.random(rows) < 0.1)
    return table, pd.Series(outcome, name="outcome")


def pipeline() -> Pipeline:
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    text = make_pipeline(
        SimpleImputer(strategy="constant", fill_value="unknown"),
        OneHotEncoder(handle_unknown="ignore"),
    )
    return make_pipeline(
        make_column_transformer(
            (numbers, make_column_selector(dtype_include="number")),
            (text, make_column_selector(dtype_exclude="number")),
        ),
        MLPClassifier(
            (64, 32),
            dropout=0.1,
            class_weight="balanced",  # or it would learn to call nearly every order "kept"
            early_stopping=True,
            stop_on="loss",
            random_state=0,
        ),
    )


def train(path: Path) -> None:
    table, outcome = orders()
    print(f"{len(table)} orders with {table.isna().sum().sum()} gaps")
    print(outcome.value_counts().to_string(), end="\n\n")
    X, X_test, y, y_test = train_test_split(table, outcome, stratify=outcome, random_state=0)
    model = pipeline().fit(X, y)
    predicted = model.predict(X_test)
    print(classification_report(y_test, predicted))
    score = balanced_accuracy_score(y_test, predicted)
    print(f"balanced accuracy {score:.3f} after {model[-1].n_iter_} epochs")
    path.parent.mkdir(parents=True, exist_ok=True)
    joblib.dump(model, path)


def predict(path: Path) -> None:
    model = joblib.load(path)  # a pickle runs code, so load only files that you trust
    shares = pd.DataFrame(model.predict_proba(NEW_ORDERS), columns=model.classes_)
    print(NEW_ORDERS.join(shares.round(3)).to_string(index=False))


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a Pipeline on a messy table, and save it.")
    parser.add_argument("--output", type=Path, default=Path("orders.joblib"), metavar="FILE")
    parser.add_argument("--predict", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    if arguments.predict:
        predict(arguments.predict)
        return
    train(arguments.output)
    print(f"\nsaved {arguments.output}; a new process loads it and predicts:", flush=True)
    subprocess.run([sys.executable, __file__, "--predict", arguments.output], check=True)


if __name__ == "__main__":
    main()
