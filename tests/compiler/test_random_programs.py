"""Random programs: compiled equals eager bit for bit, and PyTorch agrees.

TINYGRAD_MLP_PROGRAMS sets how many each test tries.
"""

import os
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import tinygrad_mlp as tm

PROGRAMS = int(os.environ.get("TINYGRAD_MLP_PROGRAMS", "200"))
SIZES = (3, 2, 1, 5, 17, 33, 0)  # on both sides of a vector's length
MOST_ELEMENTS = 5000


class Ours:
    """The ops whose spelling differs from PyTorch's. `Theirs` has the same."""

    lib = tm
    no_grad = staticmethod(tm.no_grad)

    def copy(x):
        return x.copy()

    def flip(x, axis):
        return x[(slice(None),) * axis + (slice(None, None, -1),)]

    def permute(x, order):
        return x if order == tuple(range(x.ndim)) else x.transpose(order)

    def max(x, axis, keep):
        return x.max(axis=axis, keepdims=keep)

    def cross_entropy(x, labels):
        logits = x.copy()  # or a softmax would be undone, by design
        return tm.nn.cross_entropy(logits, tm.Tensor(labels), reduction="none")

    def integers(x):
        return x.astype(np.int64)

    def take(x, codes, axis):
        return tm.take_along_axis(x, codes, axis)

    def grad(y, x):
        return tm.grad(y, [x], create_graph=True)[0]


def theirs():
    torch = pytest.importorskip("torch")

    class Theirs:
        lib, no_grad, copy, permute = torch, torch.no_grad, torch.clone, torch.permute

        def flip(x, axis):
            return x.flip(axis)

        def max(x, axis, keep):
            return x.amax(axis, keep)

        def cross_entropy(x, labels):
            return torch.nn.functional.cross_entropy(x, torch.tensor(labels), reduction="none")

        def integers(x):
            return x.long()

        def take(x, codes, axis):
            return x.gather(axis, codes)

        def grad(y, x):
            return torch.autograd.grad(y, [x], create_graph=True)[0]

    return Theirs


def overwrite(on, a, b):
    """Reads and writes of one storage, whose order a pass must keep."""
    scratch = on.copy((a + b).detach())
    before = scratch * 2
    scratch *= b.detach()
    if scratch.ndim:
        scratch[1:] = on.copy(scratch[:-1]) - 1
    return before * a + scratch


def count(on, x):
    """Exact arithmetic on a mask."""
    codes = on.integers(x > 0) * 3 - 1
    return x * ((codes * codes).sum() > 5) + codes


def choose(on, x, axis):
    """The first or the last element along the axis, by codes that the data decides."""
    return on.take(x, on.integers(x > 0) * (x.shape[axis] - 1), axis)


def halves(on, x, axis):
    """Slices whose gradients add up to the whole."""
    first, second = ((slice(None),) * axis + (slice(start, None, 2),) for start in (0, 1))
    return on.lib.concatenate([x[second].sin(), -x[first]], axis=axis)


# Each takes the back end, its operands and its settings. All are finite everywhere.
UNARY = {
    "neg": lambda on, x: -x,
    "scale": lambda on, x: 0.3 * x - 1,
    "square": lambda on, x: x**2,
    "tanh": lambda on, x: x.tanh(),
    "sigmoid": lambda on, x: x.sigmoid(),
    "exp": lambda on, x: x.sin().exp(),
    "log": lambda on, x: (x * x).log1p() + (x.cos() + 2).log(),
    "sqrt": lambda on, x: (x * x + 1).sqrt(),
    "relu": lambda on, x: x.relu(),
    "abs": lambda on, x: x.abs(),
    "copy": lambda on, x: on.copy(x),
    "detach": lambda on, x: x.detach(),
    "count": count,
    "total": lambda on, x: x.sum(),
    "new axis": lambda on, x: x[..., None],
}
BINARY = {
    "add": lambda on, a, b: a + b,
    "sub": lambda on, a, b: a - b,
    "mul": lambda on, a, b: a * b,
    "div": lambda on, a, b: a / (b * b + 0.5),
    "maximum": lambda on, a, b: on.lib.maximum(a, b),
    "where": lambda on, a, b: on.lib.where(a > b, a * 2, b),
    "mask": lambda on, a, b: a * (a < b),
    "overwrite": overwrite,
}
OTHERS = {
    "sum": lambda on, x, axis, keep: x.sum(axis=axis, keepdims=keep),
    "mean": lambda on, x, axis, keep: x.mean(axis=axis, keepdims=keep),
    "max": lambda on, x, axis, keep: on.max(x, axis, keep),
    "softmax": lambda on, x, axis: x.softmax(axis),
    "log_softmax": lambda on, x, axis: x.log_softmax(axis),
    "choose": choose,
    "halves": halves,
    "flip": lambda on, x, axis: on.flip(x, axis),
    "index": lambda on, x, key: x[key],
    "gather": lambda on, x, rows: x[list(rows)],
    "permute": lambda on, x, order: on.permute(x, order),
    "reshape": lambda on, x, shape: x.reshape(shape),
    "broadcast": lambda on, x, shape: x.broadcast_to(shape),
    "cross_entropy": lambda on, x, labels: on.cross_entropy(x, labels),
    "matmul": lambda on, a, b: a @ b,
    "concatenate": lambda on, a, b, axis: on.lib.concatenate([a, b], axis=axis),
}
OPS = UNARY | BINARY | OTHERS

# What decides which side of a kink an op is on.
KINKS = {
    **dict.fromkeys(["relu", "abs", "count"], np.sign),
    "choose": lambda x, axis: np.sign(x),
    **dict.fromkeys(["maximum", "where", "mask"], lambda a, b: np.sign(a - b)),
    "max": lambda x, axis, keep: x == x.max(axis, keepdims=True),
}


class Leaf(NamedTuple):
    shape: tuple
    dtype: str
    is_state: bool  # a weight that the program updates, as opposed to an argument


class Program(NamedTuple):
    leaves: tuple
    code: tuple  # of (op, operands, settings). Values are numbered: the leaves, then the results
    terms: tuple  # the values that the loss is made of
    results: tuple  # those that are returned
    second_order: bool


@st.composite
def programs(draw):
    def pick(options):
        return draw(st.sampled_from(list(options)))

    leaves, code = [], []
    sizes = [pick(SIZES) for _ in range(3)]
    dtypes = pick([["float32"], ["float64"], ["float32", "float64"]])
    shapes = {}  # by value. Results count down from -1 until the leaves are all known

    def leaf(shape):
        shapes[len(leaves)] = tuple(shape)
        leaves.append(Leaf(tuple(shape), pick(dtypes), draw(st.booleans())))
        return len(leaves) - 1

    def partner(fits, otherwise):
        """An earlier value, so that subexpressions are shared, or a new leaf."""
        chosen = pick([*(value for value in reversed(shapes) if fits(shapes[value])), None])
        return leaf(otherwise) if chosen is None else chosen

    leaf([pick(sizes) for _ in range(pick([2, 2, 1, 3, 0]))])
    for _ in range(draw(st.integers(1, 14))):
        x = pick([*reversed(shapes)][: pick([1, 2, None])])
        name, others, options = draw_op(pick, partner, shapes[x], sizes)
        blanks = [tm.zeros(shapes[value]) for value in (x, *others)]
        result = OPS[name](Ours, *blanks, *options)
        if result.size <= MOST_ELEMENTS and result.ndim <= 4:
            code.append((name, (x, *others), options))
            shapes[-len(code)] = result.shape

    def number(value):
        return value if value >= 0 else len(leaves) - value - 1

    numbered = tuple((name, tuple(map(number, xs)), options) for name, xs, options in code)
    some = st.lists(st.sampled_from(range(len(shapes))), max_size=3).map(tuple)
    terms = (len(shapes) - 1, *draw(some))
    return Program(tuple(leaves), numbered, terms, draw(some), pick([False, False, True]))


def draw_op(pick, partner, shape, sizes):
    """An op that suits an operand of this shape, its other operands, and its settings."""
    kind = pick([BINARY, UNARY, OTHERS, OTHERS] if shape else [BINARY, UNARY])
    name = pick([*kind, *["matmul"] * 3] if kind is OTHERS else kind)
    if kind is UNARY:
        return name, (), ()
    if kind is BINARY:
        new = [pick([size, size, 1]) for size in shape[pick(range(len(shape) + 1)) :]]
        return name, (partner(lambda other: can_broadcast(shape, other), new),), ()

    axis = pick(range(len(shape)))
    size = shape[axis]
    if name == "matmul":
        fits = lambda other: len(other) in (1, 2) and other[0] == shape[-1]  # noqa: E731
        return name, (partner(fits, (shape[-1], pick(sizes))),), ()
    if name == "concatenate":
        return name, (partner(shape.__eq__, shape),), (axis,)
    if name == "sum" or (name in ("mean", "max") and size):
        return name, (), (axis, pick([False, True]))
    if name in ("flip", "halves") or (name in ("softmax", "log_softmax", "choose") and size):
        return name, (), (axis,)
    if name == "gather" and shape[0]:
        return name, (), (tuple(pick(range(shape[0])) for _ in range(3)),)
    if name == "cross_entropy" and len(shape) == 2 and shape[0] and shape[1] > 1:
        step = pick(range(1, 4))
        return name, (), (tuple(row * step % shape[1] for row in range(shape[0])),)
    if name == "permute":
        return name, (), (tuple(np.roll(range(len(shape)), axis + 1).tolist()),)
    if name == "reshape":
        return name, (), (pick([shape[::-1], (int(np.prod(shape)),), (1, *shape)]),)
    if name == "broadcast":
        return name, (), ((2, *[pick(sizes) if size == 1 else size for size in shape]),)
    part = pick([slice(1, None), slice(None, None, 2), slice(None, 2), *[-1] * (size > 0)])
    return "index", (), ((slice(None),) * axis + (part,),)


def can_broadcast(a, b):
    return all(m == n or 1 in (m, n) for m, n in zip(a[::-1], b[::-1], strict=False))


def step(on, program, leaves):
    """Forward, backward and an update, on any back end. It returns the loss and every value."""
    values = list(leaves)
    for name, operands, options in program.code:
        values.append(OPS[name](on, *[values[value] for value in operands], *options))
    loss = (leaves[0] * leaves[0]).sum() * 0.25
    for value in program.terms:
        loss = loss + (values[value] * values[value].cos()).sum()
    if program.second_order:
        loss = loss + on.grad(loss, leaves[0]).sin().sum()
    loss.backward()
    values = [on.copy(value.detach()) for value in values]  # some are views of the weights
    with on.no_grad():
        for leaf, kind in zip(leaves, program.leaves, strict=True):
            if kind.is_state and leaf.grad is not None:
                leaf -= 0.125 * leaf.grad.tanh()
                leaf.grad = None
    return loss.detach(), values


def data(program, call):
    rng = np.random.default_rng(call)
    return [np.array(rng.normal(size=leaf.shape), leaf.dtype) for leaf in program.leaves]


def aftermath(leaves):
    return [x for leaf in leaves for x in (leaf, leaf.grad) if x is not None]


def history(program, compile):
    """Everything that three calls return or leave, with new arguments each time."""
    state = [tm.Tensor(array, requires_grad=True) for array in data(program, 0)]
    is_state = tuple(leaf.is_state for leaf in program.leaves)
    weights = [x if keep else None for x, keep in zip(state, is_state, strict=True)]

    @compile
    def function(arguments):
        leaves = [a if w is None else w for a, w in zip(arguments, weights, strict=True)]
        loss, values = step(Ours, program, leaves)
        return loss, *[values[value] for value in program.results]

    seen = []
    for call in range(3):
        fresh = [tm.Tensor(array, requires_grad=True) for array in data(program, call)]
        arguments = [None if keep else x for x, keep in zip(fresh, is_state, strict=True)]
        results = function(arguments)
        for tensor in [*results, *aftermath([x for x in arguments + weights if x is not None])]:
            array = tensor.detach().numpy()
            seen.append((array.dtype, array.shape, array.tobytes()))
    return function, seen


def many(test):
    quiet = list(HealthCheck)
    limits = settings(
        max_examples=PROGRAMS, deadline=None, database=None, suppress_health_check=quiet
    )
    return seed(0)(limits(given(programs())(test)))


@many
def test_compiled_equals_eager_bit_for_bit(program):
    jitted, compiled = history(program, tm.jit)
    assert jitted.captures == 1, jitted.explain()
    assert compiled == history(program, lambda function: function)[1]


@many
def test_pytorch_agrees(program):
    other = theirs()
    arrays = [array.astype(np.float64) for array in data(program, 0)]
    found = []
    for on, make in (Ours, tm.Tensor), (other, other.lib.tensor):
        leaves = [make(array, requires_grad=True) for array in arrays]
        loss, values = step(on, program, leaves)
        found.append([x.detach().numpy() for x in (*values, loss, *aftermath(leaves))])

    # Past a value that is huge, or a tie that rounding broke two ways, there is no right answer.
    for value, (name, operands, options) in enumerate(program.code, start=len(program.leaves)):
        sides = [
            KINKS[name](*[run[x] for x in operands], *options) for run in found if name in KINKS
        ]
        if np.abs(found[1][value]).max(initial=0) > 300 or (sides and (sides[0] != sides[1]).any()):
            found = [run[:value] for run in found]
            break
    for ours, expected in zip(*found, strict=True):
        scale = np.abs(expected).max(initial=1)
        np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-7 * scale)
        assert ours.shape == expected.shape
