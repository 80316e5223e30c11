"""Our threads live in other people's processes, which fork, exit and get signals."""

import sys
import textwrap

import pytest

# macOS has a fork, but its own libraries, which NumPy calls, are not safe after one.
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork or /proc")

PRELUDE = """
import gc, hashlib, multiprocessing, os, signal, threading, time
import numpy as np
import tinygrad_mlp as tm
from tinygrad_mlp import nn

tm.set_num_threads(3)
X = np.random.default_rng(0).standard_normal((512, 256), np.float32)
y = np.arange(512) % 10

def new_trainer():
    tm.manual_seed(0)
    return tm.Trainer(nn.MLP([256, 128, 10]))

def work(_=None):
    trainer = new_trainer()
    trainer.fit(X, y, batch_size=128, verbose=False)
    results = tm.kernels.matmul(X.T, X), tm.predict(trainer.model, X)
    return hashlib.sha256(b"".join(map(bytes, results))).hexdigest()

def forked_work_gives(expected):
    if (child := os.fork()) == 0:
        signal.alarm(100)
        os._exit(work() != expected or not gc.isenabled())
    return os.waitpid(child, 0)[1] == 0

def forever(function):
    def repeat():
        while True:
            function()
    threading.Thread(target=repeat, daemon=True).start()
"""


@pytest.fixture
def run(run_python):
    return lambda code: run_python(PRELUDE + textwrap.dedent(code), OPENBLAS_NUM_THREADS="1")


@on_linux
def test_parent_and_child_both_work_after_a_fork(run, run_python):
    bare_threads = int(run_python("import os; print(len(os.listdir('/proc/self/task')))"))
    code = """
        expected = work()
        print(len(os.listdir("/proc/self/task")), forked_work_gives(expected), work() == expected)
    """
    assert run(code) == f"{bare_threads + 2} True True"


@pytest.mark.parametrize("method", [pytest.param("fork", marks=on_linux), "spawn"])
def test_multiprocessing(run, method):
    code = f"""
        if __name__ == "__main__":
            expected = work()
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                print(pool.map(work, range(4)) == [expected] * 4)
    """
    assert run(code) == "True"


@on_linux
def test_a_fork_while_other_threads_train_and_predict(run, thorough):
    code = f"""
        expected, trainer, served = work(), new_trainer(), new_trainer().model
        forever(lambda: trainer.fit(X, y, epochs=3, batch_size=128, verbose=False))
        forever(lambda: tm.predict(served, X[: np.random.randint(1, 20)]))
        print(all(forked_work_gives(expected) for _ in range({200 if thorough else 8})))
    """
    assert run(code) == "True"


@on_linux
def test_a_fork_at_any_point_of_another_threads_compilation(run):
    """A lock that the thread held at the fork would never be released in the child."""
    code = """
        with multiprocessing.get_context("fork").Pool(1) as pool:
            expected = pool.apply(work)  # this process has still compiled nothing
        seen, stopped, resumed = set(), threading.Event(), threading.Event()

        def stop_in_each_function(frame, event, _):
            name = frame.f_code.co_filename
            if "compiler" in name and name.endswith(("graph.py", "program.py")):
                if frame.f_code not in seen:
                    seen.add(frame.f_code)
                    stopped.set()
                    resumed.wait()
                    resumed.clear()

        threading.settrace(stop_in_each_function)
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        while thread.is_alive():
            if stopped.wait(0.01):
                stopped.clear()
                assert forked_work_gives(expected)
                resumed.set()
        print(len(seen) > 10)
    """
    assert run(code) == "True"


@on_linux
def test_a_fork_while_another_thread_draws_weights(run):
    code = """
        expected = work()
        forever(lambda: nn.Linear(1000, 1000))
        print(all(forked_work_gives(expected) for _ in range(4)))
    """
    assert run(code) == "True"


@on_linux
def test_a_child_can_use_the_model_that_another_thread_was_using(run):
    code = """
        model = new_trainer().model
        expected = [tm.predict(model, X) for _ in range(30)][-1]
        forever(lambda: tm.predict(model, X))
        for _ in range(10):
            time.sleep(0.002)
            if (child := os.fork()) == 0:
                signal.alarm(100)
                os._exit(not np.array_equal(tm.predict(model, X), expected))
            print(os.waitpid(child, 0)[1], end="")
    """
    assert run(code) == "0" * 10


def test_a_thread_that_ran_kernels_ends_cleanly(run):
    code = """
        results = {work()}
        for _ in range(3):
            thread = threading.Thread(target=lambda: results.add(work()))
            thread.start()
            thread.join()
        time.sleep(0.1)  # join returns before the thread's C++ destructors have run
        print(len(results))
    """
    assert run(code) == "1"


@pytest.mark.parametrize(
    "activity",
    [
        "time.sleep(0.01)",
        "tm.kernels.matmul(X.T, X)",
        "trainer.fit(X, y, epochs=20, batch_size=128, verbose=False)",
        "with_numpy_inside(X)",
    ],
)
def test_the_interpreter_exits_while_threads_are_at_work(run, activity, thorough):
    code = f"""
        trainer = new_trainer()
        with_numpy_inside = tm.jit(lambda x: (tm.Tensor(x).T @ tm.Tensor(x))[[3, 1, 2]].exp())
        work()
        for _ in range(2):
            {activity}
        forever(lambda: {activity})
        time.sleep(0.05)
        print("the end")
    """
    for _ in range(20 if thorough else 1):
        assert run(code) == "the end"


def test_ctrl_c_stops_a_fit_within_its_epoch(run):
    code = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        trainer = tm.Trainer(nn.MLP([1, 1000, 1000, 1]), "mse")
        rows = np.zeros((1_000_000, 1), np.float32)
        trainer.fit(rows[:5], rows[:5], batch_size=1, verbose=False)
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
        try:
            trainer.fit(rows, rows, batch_size=1, verbose=False)
        except KeyboardInterrupt:
            pass
        stopped_early = trainer.steps_done < len(rows)
        print(stopped_early, trainer.fit(rows[:5], rows[:5], verbose=False)["loss"][-1])
    """
    assert run(code) == "True 0.0"


@on_linux
def test_idle_workers_sleep(run):
    code = """
        def times_scheduled():
            workers = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
            assert workers
            files = [f"/proc/self/task/{n}/status" for n in sorted(workers)]
            lines = [line for file in files for line in open(file)]
            return [line for line in lines if "ctxt_switches" in line or "State" in line]

        work()
        while any("running" in line for line in times_scheduled()):
            time.sleep(0.05)
        time.sleep(0.1)
        before = times_scheduled()
        time.sleep(0.5)
        print(times_scheduled() == before)
    """
    assert run(code) == "True"
