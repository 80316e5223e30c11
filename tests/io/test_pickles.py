"""New pickles name only public modules, hold a version, and suit users' own subclasses."""

import copy
import inspect
import io
import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_equal

import tinygrad_mlp as tm
from tinygrad_mlp import estimators, nn, optim, pickling, scalar

X = np.random.default_rng(0).normal(size=(30, 4))
LABELS = np.arange(30) % 3
PUBLIC = {f"tinygrad_mlp{part}" for part in ("", ".nn", ".nn.init", ".optim", ".estimators")}


def modules_named(thing):
    found = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(module)
            return super().find_class(module, name)

    assert type(Spy(io.BytesIO(pickle.dumps(thing))).load()) is type(thing)
    return {module for module in found if module.startswith("tinygrad_mlp")}


def fitted(method, make_schedule=None):
    model = nn.MLP([4, 5, 3], norm="batch", dropout=0.1)
    optimizer = method(model.parameters())
    schedule = make_schedule and make_schedule(optimizer)
    loss = partial(nn.cross_entropy, label_smoothing=0.1)
    trainer = tm.Trainer(model, loss, optimizer, metrics=["accuracy", "auc"], schedule=schedule)
    callbacks = [tm.EarlyStopping(), tm.StopOnSmallChange(0), tm.StopOnSmallStep(0)]
    options = {"batch_size": 8, "validation_split": 0.3, "callbacks": callbacks, "verbose": False}
    trainer.fit(X, LABELS, max_steps=4, **options)
    return [trainer, *callbacks]


THINGS = {
    "tensors": lambda: [tm.ones(2), nn.Parameter([1.0]), nn.Buffer([1]), tm.Generator(0)],
    "values": lambda: [tm.Value(1), scalar.MLP([2, 1])],
    "layers": lambda: [
        nn.MLP([2, 2, 2], name, norm="layer") for name in nn.activations.ACTIVATIONS
    ],
    "perceptron": lambda: [model := nn.Perceptron(4), model.fit(X, LABELS % 2, epochs=1)],
    "functions": lambda: [tm.jit(nn.Linear(2, 2)), tm.maximum, nn.mse, nn.init.he_normal],
    "a method as a layer": lambda: nn.MLP([2, 2, 2], tm.Tensor.sin),
    "batches": lambda: tm.batches(X, LABELS),
    "checkpoint": lambda: tm.Checkpoint("run", monitor="loss"),
    "adam": lambda: fitted(optim.AdamW, partial(optim.CosineAnnealingLR, T_max=9)),
    "sgd": lambda: fitted(partial(optim.SGD, momentum=0.9), optim.ReduceLROnPlateau),
    "lbfgs": lambda: fitted(partial(optim.LBFGS, max_iter=2)),
    "classifier": lambda: estimators.MLPClassifier(dropout=0.1).partial_fit(
        X, LABELS, classes=[0, 1, 2]
    ),
    "regressor": lambda: estimators.MLPRegressor("huber", solver="sgd").partial_fit(X, X),
    "search": lambda: estimators.MLPClassifier(3, solver="lbfgs", tol=1).fit(X, LABELS),
    "perceptron estimator": lambda: estimators.Perceptron().partial_fit(X, LABELS, [0, 1, 2]),
}


@pytest.mark.parametrize("name", THINGS)
def test_a_pickle_names_only_public_modules_and_a_newer_one_is_refused(name, monkeypatch):
    thing = THINGS[name]()
    assert {"tinygrad_mlp"} <= modules_named(thing) <= PUBLIC
    with monkeypatch.context() as patch:
        patch.setattr(pickling, "VERSION", 3)
        newer = pickle.dumps(thing)
    with pytest.raises(ValueError, match=r"version 3.*upgrade"):
        pickle.loads(newer)


def test_no_two_classes_have_one_stable_name():
    classes, pending = set(), [pickling.Picklable]
    while pending:
        pending += (found := pending.pop().__subclasses__())
        classes.update(found)
    names = [name for cls in classes if (name := pickling.stable_name(cls))]
    assert "nn.Linear" in names
    assert sorted(names) == sorted(set(names))


class Plain(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.itself, self.tied = [self], self.weight


class Slotted(Plain):
    __slots__ = ("itself", "tied")


class OwnState(Plain):
    def __getstate__(self):
        return [dict(vars(self))]

    def __setstate__(self, state):
        vars(self).update(state[0])


class OwnSetState(Plain):
    def __setstate__(self, state):
        self.__dict__.update(state)


class CallsSuper(Plain):
    def __setstate__(self, state):
        super().__setstate__({**state, "n_in": 2})


COPIERS = [copy.deepcopy, *(lambda x, n=n: pickle.loads(pickle.dumps(x, n)) for n in (0, 2, 5))]


@pytest.mark.parametrize("duplicate", COPIERS)
@pytest.mark.parametrize("cls", [Plain, Slotted, OwnState, OwnSetState, CallsSuper])
def test_a_users_subclass_keeps_its_cycles_and_shared_tensors(cls, duplicate):
    model = cls()
    twin = duplicate(model)
    assert type(twin) is cls
    assert twin.itself[0] is twin
    assert twin.tied is twin.weight is not model.weight
    assert vars(twin).keys() == vars(model).keys()
    assert_equal(twin.state_dict(), model.state_dict())


class Noted(optim.Adam):
    def __setstate__(self, state):
        super().__setstate__({**state, "note": "copied"})


def test_state_that_a_subclass_rebuilds_is_not_taken_for_an_old_one():
    optimizer = Noted(nn.Linear(2, 2).parameters(), 0.5)
    twin = pickle.loads(pickle.dumps(optimizer))
    assert (twin.note, twin.lr) == ("copied", 0.5)


def test_cloudpickle_takes_a_local_subclass():
    cloudpickle = pytest.importorskip("cloudpickle")

    class Local(nn.Linear):
        def forward(self, x):
            return tm.maximum(super().forward(x), 0)

    model = Local(4, 2)
    assert_equal(tm.predict(pickle.loads(cloudpickle.dumps(model)), X), tm.predict(model, X))


def test_the_source_can_still_be_found():
    assert inspect.getsource(nn.Linear).startswith("class Linear")
    assert "def mse" in inspect.getsource(nn.mse)


def test_old_paths_give_only_the_old_names():
    assert pickle.loads(b"ctinygrad_mlp.archive.saving\nsave\n.") is tm.save
    with pytest.raises(AttributeError):
        pickle.loads(b"ctinygrad_mlp.archive.saving\nsave_all\n.")
    with pytest.raises(ModuleNotFoundError):
        pickle.loads(b"ctinygrad_mlp.archive.other\nsave\n.")
