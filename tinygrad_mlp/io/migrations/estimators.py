"""Estimators of version 1. Import them only inside an upgrade: scikit-learn loads slowly."""

from typing import Any

from ...pickling import upgrades

_OUT_ACTIVATIONS = {"Softmax": "softmax", "Sigmoid": "logistic", "Exp": "exp"}


@upgrades("estimators.Network")
def _network(blank: Any, state: dict[str, Any]) -> dict[str, Any]:
    out = _OUT_ACTIVATIONS.get(type(state["model"][-1]).__name__, "identity")
    return {name: state[name] for name in ("architecture", "model")} | {
        "out_activation": out,
        "activations": (state["architecture"].activation, out),
        "optimizer": None,
        "settings": (),
    }


@upgrades("estimators.BaseMLP")
def _mlp(blank: Any, state: dict[str, Any]) -> dict[str, Any]:
    """The estimator held a whole Trainer. Now its network holds the optimizer alone."""
    if (trainer := state.pop("_trainer", None)) is not None:
        network, (_, _, *recipe) = state["_network"], state.pop("_recipe")
        network.optimizer = trainer.optimizer
        network.settings = state["learning_rate_init"], *recipe
        state["_weight_seen"] = 0.0, 0
    return state


@upgrades("estimators.Perceptron")
def _perceptron(blank: Any, state: dict[str, Any]) -> dict[str, Any]:
    state["_rule"] = state.pop("_trainer")  # it was never pickled, so it is None
    return state
