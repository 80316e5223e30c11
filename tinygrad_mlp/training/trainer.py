"""The Trainer: a model, a loss and an optimizer, with all that a run needs to be resumed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ..arguments import check_choice, check_count, check_number
from ..compiler import jit
from ..kernels.storage import Array
from ..nn import Module
from ..optim import LBFGS, OPTIMIZERS, Optimizer, Schedule
from ..tensor import enable_grad, random
from .blocks import Block
from .callbacks import Callback
from .fitting import Fitting, RowOrder
from .history import History
from .objective import Function, Objective, Penalty
from .prediction import BATCH_SIZE, input_dtype, outputs
from .samples import Checker, Stream
from .steps import evaluation_step, gradient_step, train_step
from .tally import Tally

_COUNTERS = ("epochs_done", "steps_done", "rows_done", "epoch_rows")


class _CompiledSteps:
    """A Trainer's own programs. A copy starts with none, since they point at the old weights."""

    def __init__(self) -> None:
        self.train, self.gradient = jit(train_step), jit(gradient_step)
        self.evaluate = jit(evaluation_step)

    def __reduce__(self) -> tuple[Any, ...]:
        return _CompiledSteps, ()


class Trainer:
    """Trains and evaluates `model`, compiling each step whole.

    loss: a name from `nn`, such as "cross_entropy" or "mse", or any `f(output, target)`.
    optimizer: an optimizer over the model's parameters, or a name such as "adam".
    metrics: "accuracy", "precision", "recall", "f1", "auc", "mae", "mse", "r2", or functions.
    schedule: a learning-rate schedule of that optimizer.
    clip_norm, clip_value: limits on the whole gradient's length, and on each of its elements.
    seed: decides the shuffles and the validation split. By default `tm.manual_seed` decides it.
    """

    def __init__(
        self,
        model: Module,
        loss: str | Function = "cross_entropy",
        optimizer: str | Optimizer | LBFGS = "adam",
        *,
        metrics: Sequence[str | Function] | None = None,
        schedule: Schedule | None = None,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        seed: int | None = None,
    ) -> None:
        self._dtype = input_dtype(model)
        self.model = model
        self._loss = loss
        self._metrics = [metrics] if isinstance(metrics, str) else list(metrics or ())
        self.objective = Objective(loss, self._metrics)
        if not isinstance(optimizer, Optimizer | LBFGS):
            name = check_choice("optimizer", optimizer, OPTIMIZERS)
            optimizer = OPTIMIZERS[name](model.parameters())
        self.optimizer = optimizer
        self.schedule = schedule
        self.clip_norm, self.clip_value = (
            None if limit is None else check_number(name, limit, ends="()")
            for name, limit in (("clip_norm", clip_norm), ("clip_value", clip_value))
        )
        self._checked_optimizer: object = None
        self._check_update()
        self.seed = check_count(
            "seed", random.generator().integers(2**53) if seed is None else seed, 0
        )

        self.history = History()
        self.logs: dict[str, float] = {}  # the entry of the history that the weights belong to
        self.epochs_done = self.steps_done = 0
        self.rows_done = self.epoch_rows = 0  # how far an unfinished epoch got
        self.stop_training = False
        self._compiled = _CompiledSteps()

    @property
    def loss(self) -> Function:
        return self.objective.loss

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        epochs: int | None = None,
        batch_size: int = 32,
        shuffle: bool = True,
        validation_split: float = 0.0,
        validation_data: Any = None,
        validate_every: int | None = None,
        max_steps: int | None = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        penalty: Penalty | None = None,
        row_order: RowOrder | None = None,
        callbacks: Iterable[Callback] | None = None,
        verbose: bool = True,
    ) -> History:
        """Train for `epochs` more (by default 1), or `max_steps` more, and return the history.

        X: an array, list, DataFrame or SciPy sparse matrix; a tuple of them for several inputs; or,
            with no `y`, an iterable of `(X, y)` batches.
        validation_split: the share of the rows to hold out, stratified for classes. It is the same
            in every fit. With `shuffle=False` it is the last rows.
        validation_data: `(X, y)`, `(X, y, sample_weight)`, or an iterable of batches.
        validate_every: extend the history, and call the callbacks, every so many steps.
        class_weight: a list, a dict or "balanced". It does not apply to validation.
        penalty: `f(model, batch_weight)`, a scalar that is added to each batch's loss.
            `batch_weight` is the batch's number of rows, or the sum of its weights.
        row_order: `f(epochs_done)`, the training rows of that epoch, in place of a shuffle.
        """
        self._check_update()
        batch_size = check_count("batch_size", batch_size)
        epochs, max_steps, validate_every = (
            None if count is None else check_count(name, count)
            for name, count in (
                ("epochs", 1 if epochs is None and max_steps is None else epochs),
                ("max_steps", max_steps),
                ("validate_every", validate_every),
            )
        )
        if validation_split and validation_data is not None:
            raise ValueError("pass validation_split or validation_data, not both")
        full_batch = isinstance(self.optimizer, LBFGS)
        if full_batch:  # batches then only bound the memory
            batch_size = max(batch_size, BATCH_SIZE)

        checker = Checker(self.model, self.objective, self._dtype)
        data: Block | Stream
        validation: Block | Stream | None = None
        if y is None:
            data = Stream(X, checker, "X", class_weight)
            if validation_split or sample_weight is not None or row_order or full_batch:
                raise ValueError(
                    "validation_split, sample_weight, row_order and L-BFGS need X and y as arrays, "
                    "not batches"
                )
            if (epochs or 1) > 1:
                data.check_reusable()
        else:
            samples = checker.samples(X, y, sample_weight)
            rows = None
            if validation_split:
                rows, held = samples.split(validation_split, self.seed if shuffle else None)
                validation = samples.block(BATCH_SIZE, held)
            data = samples.block(batch_size, rows, class_weight)
            if data.total_weight() == 0:
                raise ValueError("the weights of the training rows are all zero")
        if validation_data is not None:
            validation = checker.validation(validation_data, BATCH_SIZE)
        callbacks = self._checked_callbacks(callbacks or (), validation is not None)

        checker.record_columns()
        fitting = Fitting(
            self, data, validation, epochs, max_steps, validate_every,
            shuffle, row_order, penalty, callbacks, verbose,
        )  # fmt: skip
        was_training = self.model._training
        try:
            if not was_training:
                self.model.train()
            with enable_grad():
                fitting.run()
        finally:
            checker.record_columns()  # those of an iterable were not known before
            if not was_training:
                self.model.eval()
        return self.history

    def evaluate(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, batch_size: int = BATCH_SIZE
    ) -> dict[str, float]:
        """The loss and the metrics over all the rows, in eval mode. Weights apply to the loss."""
        checker = Checker(self.model, self.objective, self._dtype)
        if y is not None:
            samples = checker.samples(X, y, sample_weight)
            return self._evaluate(samples.block(check_count("batch_size", batch_size)))
        if sample_weight is not None:
            raise ValueError("sample_weight needs X and y as arrays; a batch can carry its own")
        return self._evaluate(Stream(X, checker, "X"))

    def predict_proba(self, X: Any, *, batch_size: int = BATCH_SIZE) -> Array:
        """A probability for each output, whether or not the model ends in a Softmax or Sigmoid."""
        return outputs(self.model, X, batch_size, self.objective.probabilities)

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, apart from the model, optimizer and schedule."""
        return {
            "loss": self._loss,
            "metrics": list(self._metrics),
            "clip_norm": self.clip_norm,
            "clip_value": self.clip_value,
            "seed": self.seed,
        }

    def progress(self) -> dict[str, Any]:
        """How far training has got, in plain numbers, lists and dicts."""
        history = self.history
        return {name: getattr(self, name) for name in _COUNTERS} | {
            "logs": dict(self.logs),
            "history": {name: list(values) for name, values in history.items()},
            "history_epoch": list(history.epoch),
            "history_step": list(history.step),
        }

    def restore(self, progress: dict[str, Any]) -> None:
        """Take up what `progress()` gave. If it makes no sense, nothing changes."""
        counters = {name: check_count(name, progress[name], 0) for name in _COUNTERS}
        logs = {str(name): float(value) for name, value in dict(progress["logs"]).items()}
        history, curves = History(), dict(progress["history"])
        times = progress["history_epoch"], progress["history_step"]
        for epoch, step, *values in zip(*times, *curves.values(), strict=True):
            entry = dict(zip(map(str, curves), map(float, values), strict=True))
            history.append(entry, check_count("epoch", epoch), check_count("step", step))
        vars(self).update(counters, logs=logs, history=history)

    def _evaluate(self, data: Block | Stream) -> dict[str, float]:
        logs: dict[str, float] = {}
        self._validate(data, Tally(self.objective, set()), logs)
        return logs

    def _validate(self, data: Block | Stream, tally: Tally, logs: dict[str, float]) -> None:
        for block in data.converted():
            tally.add(self._compiled.evaluate, block, (self.model, self.objective, block.weighted))
        tally.close(logs)

    def _check_update(self) -> None:
        """The optimizer, the schedule and the limits may each be replaced between two fits."""
        if self.optimizer is not self._checked_optimizer:
            parameters, held = self.model.parameters(), {*map(id, self.optimizer.parameters)}
            self._bystanders = [parameter for parameter in parameters if id(parameter) not in held]
            if len(self._bystanders) == len(parameters):
                raise ValueError(
                    "the optimizer holds none of the model's parameters: "
                    "build it from model.parameters()"
                )
            self._checked_optimizer = self.optimizer
        if (
            self.schedule is not None
            and getattr(self.schedule, "optimizer", 0) is not self.optimizer
        ):
            raise ValueError("schedule must be an optim.Schedule of the Trainer's own optimizer")
        if isinstance(self.optimizer, LBFGS) and (self.clip_norm or self.clip_value):
            raise ValueError("L-BFGS needs true gradients, so they cannot be clipped")

    def _checked_callbacks(self, callbacks: Iterable[Callback], validates: bool) -> list[Callback]:
        callbacks = list(callbacks)
        for callback in callbacks:
            if not isinstance(callback, Callback):
                raise TypeError(f"a callback must be an instance of tm.Callback, not {callback!r}")
        for watcher in (*callbacks, self.schedule):
            if (monitor := getattr(watcher, "monitor", None)) is None:
                continue
            names = ["loss", *self.objective.metrics]
            if monitor.startswith("val_") and not validates:
                raise ValueError(
                    f"{type(watcher).__name__} monitors {monitor!r}, but there is no validation: "
                    "pass validation_split or validation_data, or monitor 'loss'"
                )
            names += [f"val_{name}" for name in names] + ["lr"] * (self.schedule is not None)
            check_choice(f"the monitor of {type(watcher).__name__}", monitor, names)
        return callbacks
