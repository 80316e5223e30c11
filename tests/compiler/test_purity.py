"""Impure code runs eagerly with a reason, ordinary code compiles, and both give eager's results."""

import argparse
import dataclasses
import enum
import functools
import math
import operator
import types
import typing
import warnings
from abc import ABC, abstractmethod
from collections import OrderedDict, namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import nn

pytestmark = pytest.mark.filterwarnings("ignore::tinygrad_mlp.EagerWarning")

ROWS = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


def script(source):
    """Run `source` as a user's script, and return its globals."""
    scope = {"__name__": "__main__", "tm": tm, "nn": nn, "np": np}
    exec(source, scope)
    return scope


def ten():
    return tm.Tensor(10.0)


# Values that the function depends on


@dataclasses.dataclass
class Config:
    k: float = 0


class Slotted:
    __slots__ = ("k",)


class WithProperty:
    @property
    def k(self):
        return self.hidden


class Scale(nn.Module):
    k = 0

    def forward(self, x):
        return x * self.k


class AttributeDict(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


def by_name(holder):
    return lambda x: x * len(holder.__name__), lambda k: setattr(holder, "__name__", "a" * k)


def by_attribute(holder, name="k", read=lambda holder: holder.k):
    return lambda x: x * read(holder), lambda k: setattr(holder, name, k)


def by_item(holder, key):
    return lambda x: x * holder[key], lambda k: operator.setitem(holder, key, k)


def by_closure():
    factor = 0

    def change(k):
        nonlocal factor
        factor = k

    return lambda x: x * factor, change


def by_global(body):
    scope = script(f"def helper(x): return x * k\ndef f(x): return {body}")
    return scope["f"], lambda k: scope.update(k=k)


def by_module(on_class):
    model = type("Fresh", (Scale,), {})()
    return nn.Sequential(model), lambda k: setattr(type(model) if on_class else model, "k", k)


def by_default():
    def f(x, k=0):
        return x * k

    return f, lambda k: setattr(f, "__defaults__", (k,))


def by_function():
    scope = script("def f(x): return helper(x)")
    return scope["f"], lambda k: exec(f"def helper(x): return x * {k}", scope)


def by_method():
    class Fresh(nn.Module):
        pass

    return Fresh(), lambda k: setattr(Fresh, "forward", lambda self, x: x * k)


def by_reflection(read):
    holder = Config()
    return lambda x: x * read(holder, "k"), lambda k: setattr(holder, "k", k)


def by_length():
    items = []
    return lambda x: x * len(items), items.append


def by_array(use):
    array = np.zeros(1, np.float32)
    return lambda x: use(x, array).sum(), array.fill


def by_tensor():
    holder = SimpleNamespace()
    return lambda x: x * holder.k, lambda k: setattr(holder, "k", tm.Tensor(float(k)))


def by_comparison(cls):
    settings, options = cls(k=0), [cls(k=k) for k in range(6)]
    return lambda x: x * [settings == each for each in options].index(True), (
        lambda k: setattr(settings, "k", k)
    )


def by_text(show):
    holder = SimpleNamespace(k=0)
    return lambda x: x * int(show(holder)[-2]), lambda k: setattr(holder, "k", k)


def by_enum(read):
    class Preset(enum.Enum):
        FAST = {"k": 0}  # noqa: RUF012

    return lambda x: x * read(Preset)["k"], lambda k: Preset.FAST.value.update(k=k)


def by_own_attribute():
    f = tm.jit(lambda x: x * f.k)
    return f, lambda k: setattr(f, "k", k)


def by_partials_attribute():
    holder = functools.partial(abs)
    return by_attribute(holder)


def by_match():
    def f(x):
        match holder:
            case Config(k):
                return x * k

    holder = Config()
    return f, lambda k: setattr(holder, "k", k)


def by_branch():
    holder = Config()
    return lambda x: x * holder.k if holder.k < 9 else print(x), by_attribute(holder)[1]


DEPENDENCIES = {
    "== on argparse's namespaces": lambda: by_comparison(argparse.Namespace),
    "== on namespaces": lambda: by_comparison(SimpleNamespace),
    "== on dataclasses": lambda: by_comparison(Config),
    "repr": lambda: by_text(repr),
    "f-string": lambda: by_text(lambda holder: f"{holder}"),
    "format": lambda: by_reflection(lambda holder, name: int("{0.k}".format(holder))),  # noqa: UP030, UP032
    "attrgetter": lambda: by_reflection(lambda holder, name: operator.attrgetter(name)(holder)),
    "enum member": lambda: by_enum(lambda preset: preset.FAST.value),
    "enum member by name": lambda: by_enum(lambda preset: preset["FAST"].value),
    "attribute of the jitted function": by_own_attribute,
    "attribute of a partial": by_partials_attribute,
    "match": by_match,
    "Value": lambda: by_attribute(tm.Value(0.0), "data", lambda value: (value * 1).data),
    "dict with attributes": lambda: by_attribute(AttributeDict()),
    "name": lambda: by_name(lambda: None),
    "name of a class": lambda: by_name(type("Fresh", (), {})),
    "branch": by_branch,
    "closure": by_closure,
    "global": lambda: by_global("x * k"),
    "global of a helper": lambda: by_global("helper(x)"),
    "global in a comprehension": lambda: by_global("[x * k for _ in range(1)][0]"),
    "module attribute": lambda: by_module(on_class=False),
    "class attribute": lambda: by_module(on_class=True),
    "dataclass": lambda: by_attribute(Config()),
    "namespace": lambda: by_attribute(SimpleNamespace()),
    "slot": lambda: by_attribute(Slotted()),
    "property": lambda: by_attribute(WithProperty(), "hidden"),
    "Python module": lambda: by_attribute(types.ModuleType("settings")),
    "function attribute": lambda: by_attribute(lambda: None),
    "list": lambda: by_item([0], 0),
    "dict": lambda: by_item({}, "k"),
    "ordered dict": lambda: by_item(OrderedDict(), "k"),
    "length": by_length,
    "default": by_default,
    "redefined function": by_function,
    "replaced method": by_method,
    "getattr": lambda: by_reflection(getattr),
    "vars": lambda: by_reflection(lambda holder, name: vars(holder)[name]),
    "__dict__": lambda: by_reflection(lambda holder, name: holder.__dict__[name]),
    "array": lambda: by_array(operator.mul),
    "arithmetic on an array": lambda: by_array(lambda x, array: x * (array * 2) / 2),
    "element of an array": lambda: by_array(lambda x, array: x * float(array[0])),
    "rebound tensor": by_tensor,
}


@pytest.mark.parametrize("kind", DEPENDENCIES)
def test_a_change_to_what_it_reads_is_seen(kind):
    function, change = DEPENDENCIES[kind]()
    jitted = tm.jit(function, strict=kind != "attribute of the jitted function")
    for k in range(1, 6):
        change(k)
        assert [jitted(ten()).item() for _ in range(2)] == [10 * k] * 2
        assert jitted.program is not None, jitted.explain()
    assert jitted.replays >= 5


def test_an_argument_is_a_dependency_too():
    jitted = tm.jit(lambda x, k: x * k)
    assert [jitted(ten(), k).item() for k in (1, 2, 3, 4, 5, 1)] == [10, 20, 30, 40, 50, 10]
    assert [jitted(ten(), k=k).item() for k in (1, 2)] == [10, 20]


def test_values_that_only_compare_equal_are_told_apart():
    jitted = tm.jit(lambda x, k: (1 / (x * k), k))
    for k in (0.0, -0.0, 1, 1.0, True, np.float32(1), math.nan):
        result, same = jitted(ten(), k)
        np.testing.assert_array_equal(result.numpy(), (1 / (ten() * k)).numpy())
        assert repr(same) == repr(k)
    jitted(ten(), float("nan"))
    assert jitted.captures == 7


def test_like_objects_are_told_apart():
    class Mode:
        pass

    double, other = Mode(), Mode()
    jitted = tm.jit(lambda x, mode, double: x * 2 if mode is double else x + 0)
    assert [jitted(ten(), mode, double).item() for mode in (other, double, other)] == [10, 20, 10]


def test_a_new_name_that_hides_an_old_one_is_seen():
    scope = script("def f(x): return abs(x)")
    jitted = tm.jit(scope["f"])
    assert jitted(-ten()).item() == 10
    scope["abs"] = lambda x: x * 3
    assert jitted(-ten()).item() == -30

    model = Scale()
    model.unrelated = 1
    jitted = tm.jit(model)
    assert jitted(ten()).item() == 0
    del model.unrelated
    model.k = 2
    assert jitted(ten()).item() == 20


def test_what_it_does_not_read_may_change():
    scope = script("""
import time, types
class Net(nn.Module):
    def __init__(self):
        self.layer, self.losses, self.epoch = nn.Linear(4, 1), [], 0
        self.rng = np.random.default_rng()
    def forward(self, x):
        return self.layer(x).T
    def report(self):
        print(time.time(), self.rng.random())
model, settings = Net(), types.SimpleNamespace(k=2, epoch=0)
@tm.jit
def f(x):
    loss = model(x).sum() * settings.k
    return loss.detach()
for epoch in range(20):
    x = T = tm.ones(3, 4)
    loss = f(x)
    model.losses.append(loss)
    model.epoch += 1
    settings.epoch += 1
""")
    assert scope["f"].program is not None and scope["f"].captures == 1


def test_a_learner_may_keep_its_own_books_beside_a_compiled_method():
    class Learner(nn.Module):
        def __init__(self):
            self.layer, self.history, self.step = nn.Linear(4, 1), {"loss": []}, 0
            self.optimizer = tm.optim.SGD(self.parameters())

        @tm.jit
        def learn(self, x):
            loss = self.layer(x).sum()
            loss.backward()
            self.optimizer.step()
            self.zero_grad()
            return loss

    learner = Learner()
    for learner.step in range(20):
        learner.history["loss"].append(learner.learn(ROWS).item())
    assert learner.learn.program is not None and learner.learn.captures == 1

    learner.history["loss"] = [extra := tm.ones(1, requires_grad=True)]
    extra.grad = tm.ones(1)
    learner.learn(ROWS)
    assert extra.grad is None


# Impure code

IMPURE = {
    "global calls; calls += 1; return x * calls": "changes calls",
    "log.append(1); return x * len(log)": "changes log",
    "table['n'] += 1; return x * table['n']": "changes table['n']",
    "model.calls += 1; return x * (model.calls > 12)": "changes model.calls",
    "Net.calls += 1; return x * Net.calls": "changes Net.calls",
    "setattr(model, 'calls', model.calls + 1); return x * model.calls": "changes model.calls",
    "helper.calls += 1; return x * helper.calls": "changes helper.calls",
    "return x * remember()": "changes a default of remember",
    "model.total = model.total + x; return model.total": "changes model.total",
    "old, model.total = model.total, x * 2; return old": "changes model.total",
    "array[0] += 1; return x * float(array[0])": "changes array",
    "return x * np.random.rand()": "random",
    "return x * rng.random()": "rng",
    "return x * random.random()": "random.random",
    "return x * draw()": "draw",
    "return x * (time.time() > 0)": "time.time",
    "return x * next(counter)": "counter",
    "print(end=''); return x": "print",
    "return x * eval('2')": "eval",
    "return x * cached()": "cached",
    "import math; return x * math.pi": "imports math",
    "alias = np; return x * alias.random.rand()": "uses np",
    "return x * float(large[0])": "too large",
    "return x * 2 if x.sum() > 0 else -x": "reads a tensor's value",
    "return x * x.item()": "reads a tensor's value",
    "return tm.Tensor(x.numpy() + 1)": "reads a tensor's value",
    "return x * float(x.raw)": ".raw",
    "return x * nn.Linear(1, 1).weight.detach().sum()": "generator",
    "return x * float(tm.kernels.relu(array)[0])": "cannot be replayed",
    "\n    try: return tm.one_hot(x.astype(int), 5).sum()\n    except ValueError: return x": (
        "handles exceptions"
    ),
}
WORLD = """
import functools, itertools, random, time
from random import random as draw
class Net(nn.Module):
    calls = 0
def helper(): pass
def remember(seen=[]):
    seen.append(1)
    return len(seen)
@functools.cache
def cached(): return 2
calls, log, table, helper.calls = 0, [], {"n": 0}, 0
model = Net()
model.calls, model.total = 0, tm.Tensor(0.0)
array, large, counter = np.zeros(1), np.ones(200_000), itertools.count()
rng = np.random.default_rng(0)
np.random.seed(0), random.seed(0), tm.manual_seed(0)
"""


@pytest.mark.parametrize("body", IMPURE)
def test_impure_code_runs_eagerly_and_says_why(body):
    def run(compile):
        function = compile(script(f"{WORLD}def f(x): {body}")["f"])
        return function, [function(tm.Tensor(x)).item() for x in [3.0, 3.0, 3.0, -4.0] * 5]

    with pytest.warns(tm.EagerWarning) as caught:
        jitted, results = run(tm.jit)
    assert results == run(lambda f: f)[1]
    assert jitted.program is None
    assert IMPURE[body] in jitted.explain()
    (warning,) = caught
    assert IMPURE[body] in str(warning.message) and warning.filename == "<string>"
    with pytest.raises(RuntimeError, match="runs eagerly"):
        run(functools.partial(tm.jit, strict=True))


class Debugged(nn.Linear):
    debug = False

    def forward(self, x):
        if self.debug:
            import pprint

            try:
                print(pprint.pformat(x.shape))
            finally:
                self.seen = np.random.rand()
        if self.debug: print("again")  # noqa: E701  # fmt: skip
        return super().forward(x)


def test_a_branch_counts_only_when_it_is_taken(capsys):
    model = Debugged(4, 1)
    jitted = tm.jit(lambda x: model(x).detach())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        jitted(ROWS), jitted(ROWS)
    assert jitted.replays == 1
    model.debug = True
    with pytest.warns(tm.EagerWarning, match="imports pprint") as caught:
        jitted(ROWS), jitted(ROWS)
    assert capsys.readouterr().out == "(3, 4)\nagain\n" * 2
    line = Debugged.forward.__code__.co_firstlineno + 2
    assert [(each.filename, each.lineno) for each in caught] == [(__file__, line)]


def test_a_change_is_reported_at_the_line_that_makes_it():
    scope = script("k = 1\ndef f(x):\n    global k\n    y = x * k\n    k = 2\n    return y")
    with pytest.warns(tm.EagerWarning, match=r"changes k \(<string>:5\)"):
        tm.jit(scope["f"])(ten())


def test_each_reason_gets_its_own_warning():
    jitted = tm.jit(lambda x, reads: x * x.item() if reads else x * np.random.rand())
    with pytest.warns(tm.EagerWarning) as caught:
        for reads in [True, False] * 3:
            jitted(ten(), reads)
    assert len(caught) == 2


def test_a_trainer_warns_at_the_line_in_forward():
    trainer = tm.Trainer(Noisy(4, 1), "mse")
    with pytest.warns(tm.EagerWarning, match="random") as caught:
        trainer.fit(ROWS, ROWS[:, :1], epochs=20, batch_size=2, verbose=False)
    line = Noisy.forward.__code__.co_firstlineno + 1
    assert [(each.filename, each.lineno) for each in caught] == [(__file__, line)]


def test_a_branch_on_a_value_follows_the_value():
    jitted = tm.jit(lambda x: x * 2 if x.sum() > 0 else -x)
    assert [jitted(tm.Tensor(x)).item() for x in (3.0, 3.0, 3.0, -4.0)] == [6, 6, 6, 4]


class Noisy(nn.Linear):
    def forward(self, x):
        return super().forward(x) + np.random.rand()


class Counting(nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) * (2 if self.calls > 20 else 1)


@pytest.mark.parametrize("cls", [Noisy, Counting])
def test_fit_freezes_neither_a_random_number_nor_a_count(cls, monkeypatch):
    def fitted():
        np.random.seed(0), tm.manual_seed(0)
        trainer = tm.Trainer(cls(4, 1), "mse", "sgd")
        return trainer.fit(ROWS, ROWS[:, :1], epochs=15, batch_size=1, verbose=False)["loss"]

    losses = fitted()
    monkeypatch.setenv("TINYGRAD_MLP_JIT", "0")
    assert losses == fitted()


def test_an_unknown_function_is_refused_even_if_only_the_library_calls_it():
    weight = tm.Tensor(1.0, requires_grad=True)
    seen = []
    weight.register_hook(seen.append)
    jitted = tm.jit(lambda x: (weight * x).backward())
    for _ in range(4):
        jitted(ten())
    assert len(seen) == 4 and jitted.program is None


def test_what_the_library_hands_to_the_users_code_counts_too():
    class Jittery(tm.optim.Optimizer):
        def init_state(self, parameter):
            return {"rng": np.random.default_rng(0)}

        def update(self, parameter, gradient, state, lr):
            parameter -= state["rng"].random()

    weight = tm.Tensor(0.0, requires_grad=True, dtype=np.float64)
    weight.backward()
    step = tm.jit(Jittery([weight], lr=1).step)
    for _ in range(3):
        step()
    assert weight.item() == -sum(np.random.default_rng(0).random(3))

    noise = functools.partial(lambda x, rng: x * rng.random(), rng=np.random.default_rng(0))
    weight.register_hook(noise)
    jitted = tm.jit(lambda: tm.grad(weight * 1, [weight])[0])
    assert [jitted().item() for _ in range(3)] == [*np.random.default_rng(0).random(3)]


def test_a_patch_to_a_built_in_layer_is_seen(monkeypatch):
    factor, jitted = [2], tm.jit(nn.Identity())
    jitted(ten())
    monkeypatch.setattr(nn.Identity, "forward", lambda self, x: x * factor[0])
    assert jitted(ten()).item() == 20
    factor[0] = 3
    assert [jitted(ten()).item() for _ in range(2)] == [30, 30] and jitted.replays == 1


def test_a_patch_that_no_guard_can_reach_is_refused(monkeypatch):
    factor = [1]
    monkeypatch.setattr(tm.Tensor, "tanh", lambda x: x * factor[0])
    jitted = tm.jit(nn.Tanh())
    jitted(ten())
    factor[0] = 2
    assert jitted(ten()).item() == 20
    assert "not from any object" in jitted.explain()


def test_state_that_is_made_on_the_first_call_costs_only_that_call():
    class Lazy(nn.Module):
        scale = None

        def forward(self, x):
            if self.scale is None:
                self.scale = tm.Tensor(2.0)
            return x * self.scale

    jitted = tm.jit(Lazy(), strict=True)
    assert [jitted(ten()).item() for _ in range(3)] == [20] * 3
    assert jitted.program is not None and jitted.captures == 2


def test_a_warning_or_an_import_inside_the_library_is_not_the_users_code(run_python):
    code = """
        import sys, warnings
        import numpy as np
        import tinygrad_mlp as tm

        class Finder:
            def find_spec(self, *args):
                print("finding", end=" ")

        sys.meta_path.insert(0, Finder())
        warnings.showwarning = lambda *args: print("showing", end=" ")
        f = tm.jit(lambda x: tm.Tensor(np.log(x)) + np.finfo(np.float32).eps, strict=True)
        f(np.zeros(2)), f(np.zeros(2))
        print(f.replays)
    """
    assert run_python(code).endswith("1")


# Ordinary code


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, x):
        return x + self.second(self.first(x).relu())


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = [Block(4) for _ in range(3)]
        self.heads = {"a": nn.Linear(4, 1), "b": nn.Linear(4, 2)}

    def forward(self, x):
        assert x.ndim == 2
        if x.shape[-1] != 4:
            raise ValueError(f"expected 4 features, not {x.shape}")
        seen = []
        for depth, block in enumerate(self.blocks):
            x = block(x) / math.sqrt(depth + 1)
            seen.append(x)
        mean = sum(each for each in seen) / len(seen)
        return tm.concatenate([head(mean) for _, head in sorted(self.heads.items())], axis=1)


class Scaled(nn.Linear):
    def forward(self, x):
        return super().forward(x) / np.sqrt(self.n_in) * np.pi


class Numbered(nn.Module):
    def __init__(self):
        self.activation = "tanh"
        for index in range(2):
            setattr(self, f"layer{index}", nn.Linear(4, 4))

    def forward(self, x):
        for index in range(2):
            x = getattr(getattr(self, f"layer{index}")(x), self.activation)()
        return x


class Kind(enum.Enum):
    WIDE = 1


Pair = namedtuple("Pair", "left right")


class Base(nn.Module, ABC):
    @abstractmethod
    def split(self, x): ...

    def forward(self, x):
        halves = self.split(x)
        return self.join(halves.left, halves.right) * self.gain * Config(2).k

    @staticmethod
    def join(left, right):
        return left * right


class Derived(Base):
    kind = Kind.WIDE

    def split(self, x):
        return Pair(x[:, :2], x[:, 2:] if self.kind is Kind.WIDE else 1)

    @property
    def gain(self):
        return 2 if self.training else 1


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def switches_mode():
    model = nn.MLP([4, 3, 2], dropout=0.5).train()

    @tm.no_grad()
    def validate(x):
        model.eval()
        output = model(x)
        model.train()
        return output

    return validate


def penalised():
    model = Residual()
    return lambda x: model(x).sum() + sum((p**2).sum() for p in model.parameters())


def borrowed_from_a_trainer():
    trainer = tm.Trainer(nn.Linear(4, 4), "mse")
    return lambda x: trainer.loss(trainer.model(x), x) * len(trainer.optimizer.parameters)


def composed():
    layers = [nn.Linear(4, 4), tm.Tensor.tanh, lambda x: x * 2]
    return lambda x: functools.reduce(lambda y, layer: layer(y), layers, x)


def with_a_harmless_try(x):
    try:
        return x * Config.missing
    except AttributeError:
        return x * 2


def annotated(x):
    def double(h: typing.Any, scale: typing.Optional[list[int]] | None = None) -> tm.Tensor:  # noqa: UP045
        return h * 2

    return double(x)


ORDINARY = {
    "annotations": lambda: annotated,
    "try": lambda: with_a_harmless_try,
    "residual": Residual,
    "super": lambda: Scaled(4, 2),
    "getattr": Numbered,
    "abstract base": Derived,
    "bound method": lambda: Block(4).forward,
    "partial": lambda: functools.partial(nn.huber, target=tm.ones(3, 4), delta=0.5),
    "decorated": lambda: logged(Block(4).forward),
    "mode set and put back": switches_mode,
    "parameters()": penalised,
    "a trainer's parts": borrowed_from_a_trainer,
    "functions as layers": composed,
    "norms": lambda: nn.MLP([4, 5, 5, 2], "gelu", norm=["batch", "layer"], dropout=0.3),
    "NumPy constants": lambda: lambda x: x @ np.eye(4, dtype=np.float32) + np.arange(4),
    "ufuncs": lambda: lambda x: np.tanh(x),
    "random": lambda: lambda x: x + tm.randn(3, 4) * tm.rand(4),
    "jacobian": lambda: lambda x: tm.jacobian(lambda v: v.tanh() * v.sum(), x),
    "custom op": lambda: tm.custom_op("sinh", np.sinh, tm.Local("cosh", lambda out, x: out)),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_code_compiles(kind):
    def run(compile):
        tm.manual_seed(0)
        function = compile(ORDINARY[kind]())
        with tm.no_grad():
            return function, [function(tm.Tensor(ROWS * k)).numpy() for k in (1, 2, 3)]

    jitted, results = run(tm.jit)
    assert jitted.program is not None, jitted.explain()
    assert (jitted.captures, jitted.replays) == (1, 2)
    np.testing.assert_array_equal(results, run(lambda f: f)[1])
