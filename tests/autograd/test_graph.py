"""The walk: accumulation, depth, writes in place, modes, hooks and the observer."""

import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import tinygrad_mlp as tm
from tinygrad_mlp.tensor import observer, setting, walk


def leaf(data):
    return tm.Tensor(data, requires_grad=True)


both_engines = pytest.mark.parametrize("variable", [tm.Value, leaf])


@both_engines
def test_a_deep_graph_is_walked_and_freed_without_recursion(variable):
    for go_back in (True, False):
        x = y = variable(0.0)
        for _ in range(200_000):
            y = y + 1
        if go_back:
            y.backward()
            assert float(x.grad) == 1
        del y


@both_engines
def test_a_shared_result_adds_its_contributions(variable):
    x, y = variable(3.0), variable(5.0)
    h = x * y
    (h**2 + h).backward()
    assert (float(x.grad), float(y.grad)) == (155, 93)


@both_engines
def test_a_second_backward_adds_to_the_leaves(variable):
    x = variable(2.0)
    cube = x * x * x
    cube.backward()
    assert float(x.grad) == 12
    cube.backward()
    assert float(x.grad) == 24


def test_scaling_one_gradient_leaves_the_other():
    x, y = leaf(2.0), leaf(6.0)
    (x / (x + y)).backward()
    assert (x.grad.item(), y.grad.item()) == (0.09375, -0.03125)
    x.grad *= 2
    assert (x.grad.item(), y.grad.item()) == (0.1875, -0.03125)


@pytest.mark.parametrize(
    "join", [lambda x, y: x + y, lambda x, y: (x + y) * 1.0, lambda x, y: tm.stack([x, y]).sum(0)]
)
@pytest.mark.parametrize("seeded", [False, True])
def test_gradients_are_writable_and_never_shared(join, seeded):
    x, y, seed = leaf([1.0, 2.0]), leaf([3.0, 4.0]), tm.ones(2)
    for _ in range(2):
        join(x, y).backward(seed) if seeded else join(x, y).sum().backward()
    x.grad[0] = 7
    assert (x.grad.tolist(), y.grad.tolist(), seed.tolist()) == ([7, 2], [2, 2], [1, 1])


def test_a_graph_is_freed_with_its_result():
    hidden = leaf([1.0]).sigmoid()
    hidden.register_hook(lambda g: None)
    loss, watch = hidden.sum(), weakref.ref(hidden)
    loss.backward()
    del hidden, loss
    assert watch() is None


@pytest.mark.parametrize("name", ["sigmoid", "softmax"])
def test_detached_probabilities_keep_no_graph_alive(name):
    logits = leaf([1.0, 2.0]) * 2
    kept, watch = getattr(logits, name)().detach(), weakref.ref(logits)
    del logits
    assert watch() is None and not kept.requires_grad


def through_data(w):
    w.data -= 1


def through_a_view(w):
    w.detach().T[0] = 5


@tm.jit
def by_compiled_step(w):
    with tm.no_grad():
        w -= 1


@pytest.mark.parametrize("write", [through_data, through_a_view, by_compiled_step])
def test_a_write_between_the_passes_is_an_error(write):
    w, b = tm.Tensor([[1.0, 2.0]], True, label="w"), leaf(1.0)
    for _ in range(3):  # so that the compiled write below is a replay
        write(w)
    loss = (w * w).sum() + b
    write(w)
    with pytest.raises(RuntimeError, match=r"'w' of shape \(1, 2\).*'mul'.*changed in place"):
        loss.backward()
    assert w.grad is None and b.grad is None


def test_a_write_to_a_result_or_an_index_is_an_error_too():
    x, rows = leaf([1.0, 2.0]), tm.Tensor([0, 0])
    out, picked = x.exp(), x[rows]
    out.data *= 2
    rows += 1
    for result in (out, picked):
        with pytest.raises(RuntimeError, match="changed in place"):
            result.sum().backward()


def test_a_value_changed_between_the_passes_is_an_error():
    w, other = tm.Value(2.0, label="w"), tm.Value(0.0)
    loss = w * w
    other.data = 1
    loss.backward()
    w.data -= 1
    with pytest.raises(RuntimeError, match=r"label='w'.*changed in place"):
        loss.backward()
    assert w.grad == 4


def test_no_grad_is_undone_by_an_exception():
    with pytest.raises(KeyError), tm.no_grad():
        assert not (leaf(1.0) * 2).requires_grad
        raise KeyError
    assert (leaf(1.0) * 2).requires_grad


def test_no_grad_holds_in_its_own_thread_only():
    entered, done = threading.Event(), threading.Event()

    @tm.no_grad()
    def wait():
        entered.set()
        done.wait()

    thread = threading.Thread(target=wait)
    thread.start()
    entered.wait()
    tracked = (leaf(1.0) * 2).requires_grad
    done.set()
    thread.join()
    assert tracked


@both_engines
def test_backward_with_no_graph_says_why(variable):
    with tm.no_grad():
        y = variable(1.0) * 2
    with pytest.raises(RuntimeError, match="no_grad"):
        y.backward()


def test_backward_checks_its_starting_gradient():
    y = leaf([1.0, 2.0]) * 2
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        y.backward()
    with pytest.raises(ValueError, match=r"\(3,\) does not fit \(2,\)"):
        y.backward([1, 2, 3])


def test_retain_grad_and_hooks():
    x, seen = leaf([1.0, 2.0]), []
    h = x * 3
    h.retain_grad()
    h.register_hook(seen.append)
    handle = h.register_hook(lambda g: g * 10)
    loss = (h + h).sum()
    loss.backward()
    assert (seen[0].tolist(), h.grad.tolist(), x.grad.tolist()) == ([2, 2], [20, 20], [60, 60])
    handle.remove()
    loss.backward()
    assert (seen[0].tolist(), x.grad.tolist()) == ([2, 2], [66, 66])


class Steps(list):
    backward = list.append


def test_an_observer_sees_each_step_of_the_walk():
    x, b = leaf([[1.0, 2.0], [3.0, 4.0]]), leaf([10.0, 20.0])
    loss, steps = (x * b + b).sum(), Steps()
    with setting(observer, steps):
        found = walk(loss)
    assert [step.op.name for step in steps] == ["sum", "add", "add", "mul", "mul"]
    last = steps[-1]
    assert last.parent is b and last.formula == "a" and last.local is x
    assert last.contribution.tolist() == x.tolist()
    assert [part.tolist() for part in last[-3:]] == [[4, 6], [2, 2], [6, 8]]
    assert found[b].tolist() == [6, 8] and b.grad is None


def test_grad_skips_what_its_inputs_do_not_need():
    x, w = leaf(2.0), leaf(3.0)
    loss, steps = x * w.exp(), Steps()
    with setting(observer, steps):
        tm.grad(loss, [x])
    assert len(steps) == 1


@both_engines
def test_detect_anomaly_names_the_op_and_the_line(variable):
    with tm.detect_anomaly():
        with pytest.raises(FloatingPointError, match=r"'log' made a NaN in the forward.*\(-1.0\)"):
            variable(-1.0).log()
        with pytest.raises(FloatingPointError, match="'exp' made an infinity"):
            variable(1000.0).exp()
        tip = variable(0.0).sqrt()
        with pytest.raises(FloatingPointError, match=r"'sqrt'.*backward.*graph.py:\d+: tip = "):
            (tip * 2).backward()


def test_detect_anomaly_passes_a_mask_and_a_zero_upstream_but_not_bad_data():
    x = leaf([0.0, 4.0])
    with tm.detect_anomaly():
        tm.where(x > 0, x.sqrt(), -np.inf).softmax()[1].backward()
        with pytest.raises(FloatingPointError, match="'mul' was given a NaN"):
            x * [np.nan, 1]
    assert x.grad.tolist() == [0, 0]


def test_a_hook_may_remove_itself():
    x = leaf(1.0)
    once = x.register_hook(lambda g: once.remove())
    x.register_hook(lambda g: g * 10)
    (x * 2).backward()
    assert x.grad.item() == 20


def test_a_backward_pass_is_short_in_a_debugger(run_python):
    code = """
        import sys
        import tinygrad_mlp as tm

        def trace(frame, event, _):
            events.append(event)
            return trace

        events, X = [], tm.Tensor([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
        loss = tm.nn.cross_entropy(tm.nn.MLP([2, 4, 2])(X), [0, 1, 1, 0])
        sys.settrace(trace)
        loss.backward()
        sys.settrace(None)
        print(events.count("line"))
    """
    assert 100 < int(run_python(code)) < 420


def test_the_core_is_a_short_read():
    files = Path(tm.autograd.__file__).parent.glob("*.py")
    assert sum(len(file.read_text("utf-8").splitlines()) for file in files) <= 1300
