"""From a raw table, with gaps, text and rare labels, to one file that predicts.

The table is made up, so that the example needs no download. It needs pandas.
"""

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score

import tinygrad_mlp as tm
from tinygrad_mlp.estimators import TabularClassifier

NEW_ORDERS = pd.DataFrame(
    {
        "amount": [35.0, 900.0, np.nan],
        "account_days": [800.0, 2.0, 300.0],
        "items": [1, 2, 9],
        "channel": ["store", "web", "kiosk"],  # no order in the training data came from a kiosk
        "category": ["books", "electronics", "clothes"],
    }
)


def orders(rows: int = 10_000) -> tuple[pd.DataFrame, pd.Series]:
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


def main() -> None:
    table, outcome = orders()
    model = TabularClassifier(class_weight="balanced", random_state=0).fit(table, outcome)
    print(model.columns_)
    guesses = model.classes_[model.oof_predictions_.argmax(axis=1)]
    print(f"out of fold, balanced accuracy {balanced_accuracy_score(outcome, guesses):.3f}")

    tm.save(model, "orders.safetensors")
    shipped = tm.load("orders.safetensors")
    chances = pd.DataFrame(shipped.predict_proba(NEW_ORDERS), columns=shipped.classes_)
    print(NEW_ORDERS.join(chances.round(2)).to_string())


if __name__ == "__main__":
    main()
