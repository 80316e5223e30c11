"""The rows that each member trains and stops on, and the training of all members at once."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend
from tqdm import tqdm

from ... import optim
from ...kernels.settings import get_num_threads, thread_limit
from ...kernels.storage import Array
from ...tensor import Generator
from ...training import Callback, EarlyStopping, History, Trainer
from .features import Features
from .network import MemberRecipe, TableNetwork

_STARTING_ROWS = 1024  # that set a member's first weights
_MOST_STOPPING_ROWS = 20_000  # enough to tell a better epoch from a worse
_MOST_STEPS_BETWEEN_CHECKS = 1000  # so that a time limit and Ctrl-C are heeded soon


class Examples(NamedTuple):
    inputs: tuple[Array, ...]
    target: Array
    weights: Array | None

    def take(self, rows: Array) -> Examples:
        weights = None if self.weights is None else self.weights[rows]
        return Examples(tuple(part[rows] for part in self.inputs), self.target[rows], weights)

    def merged(self) -> Examples:
        """Sorted, with equal rows as one of their total weight. So weights equal repeats."""
        weights = np.ones(len(self.target)) if self.weights is None else self.weights
        cells = np.column_stack([*self.inputs, self.target])
        _, first, places = np.unique(cells, axis=0, return_index=True, return_inverse=True)
        return self.take(first)._replace(weights=np.bincount(places.ravel(), weights))


@dataclass(frozen=True)
class Assignment:
    """All that one member needs, in this process or in another."""

    features: Features
    n_outputs: int
    loss: Callable[..., Any]
    recipe: MemberRecipe
    seed: int
    data: Examples
    training_rows: Array  # of `data`, which all members share
    stopping: Examples


class TrainedMember(NamedTuple):
    network: TableNetwork
    history: History


class _Watch(Callback):
    """Moves the bar, and ends a member early. In another process it keeps only the deadline."""

    def __init__(self, deadline: float, bar: Any = None) -> None:
        self.deadline, self.bar = deadline, bar
        self.abandoned, self._lock = threading.Event(), threading.Lock()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _Watch, (self.deadline,)

    def is_over(self) -> bool:
        return self.abandoned.is_set() or time.time() > self.deadline

    def on_epoch_end(self, trainer: Any, logs: dict[str, float]) -> None:
        trainer.stop_training |= self.is_over()
        if self.bar is not None:
            steps = trainer.history.step
            share = (steps[-1] - [0, *steps[-2:]][-2]) / trainer.schedule.total_steps
            with self._lock:
                self.bar.update(min(share, self.bar.total - self.bar.n))


def train_all(
    plans: Sequence[Assignment], deadline: float, n_jobs: int | None, verbose: bool
) -> list[TrainedMember | None]:
    """One member to a core: in threads, unless joblib has been given another backend.

    A member that has not begun by the deadline is None. The first always trains.
    """
    in_threads = getattr(get_active_backend(prefer="threads")[0], "uses_threads", False)
    cores = get_num_threads()
    n_jobs = n_jobs or (cores if in_threads else -1)
    threads = max(cores // min(len(plans), n_jobs), 1) if in_threads and n_jobs > 0 else 1
    layout = "{n:.1f} of {total} members |{bar:10}| {elapsed}<{remaining}"
    with tqdm(total=len(plans), bar_format=layout, disable=not verbose) as bar:
        watch = _Watch(deadline, bar if in_threads else None)
        jobs = [delayed(_train)(plan, watch, threads, i == 0) for i, plan in enumerate(plans)]
        members = []
        try:
            for member in Parallel(n_jobs, prefer="threads", return_as="generator")(jobs):
                members.append(member)
                bar.update(not in_threads)
        finally:
            watch.abandoned.set()  # after Ctrl-C or an error, the other threads end too
        bar.n = len([*filter(None, members)])
    return members


def _train(plan: Assignment, watch: _Watch, threads: int, is_first: bool) -> TrainedMember | None:
    if watch.is_over() and not is_first:
        return None
    recipe, data, rows = plan.recipe, plan.data, plan.training_rows
    rng = np.random.default_rng(plan.seed)
    steps = max(round(len(rows) / recipe.batch_size), 1)  # in an epoch
    with thread_limit(threads), Generator(plan.seed).as_default():
        network = TableNetwork(plan.features, plan.n_outputs, recipe)
        network.start_from(data.take(rng.permutation(rows)[:_STARTING_ROWS]).inputs, rng)
        optimizer = optim.AdamW(
            network.groups(recipe), betas=(0.9, 0.95), weight_decay=recipe.weight_decay
        )
        schedule = optim.ProgressSchedule(
            optimizer,
            recipe.epochs * steps,
            _four_waves,
            weight_decay=_fading,
            dropout=_fading if recipe.dropout and recipe.hidden_layer_sizes else None,
            model=network,
        )
        smoothing = {"label_smoothing": recipe.label_smoothing} if recipe.label_smoothing else {}
        trainer = Trainer(network, partial(plan.loss, **smoothing), optimizer, schedule=schedule)
        batch_size = len(rows) // steps
        history = trainer.fit(
            data.inputs,
            data.target,
            sample_weight=data.weights,
            epochs=recipe.epochs,
            batch_size=batch_size,
            row_order=lambda _: rng.permutation(rows)[: steps * batch_size],
            validation_data=plan.stopping.take(
                rng.permutation(len(plan.stopping.target))[:_MOST_STOPPING_ROWS]
            ),
            validate_every=min(steps, _MOST_STEPS_BETWEEN_CHECKS),
            callbacks=[EarlyStopping(patience=recipe.epochs * steps), watch],
            verbose=False,
        )
    return TrainedMember(network.eval(), history)


def _four_waves(progress: float) -> float:
    """The rate rises and falls four times, ever more slowly. Each trough is a chance to stop."""
    return (1 - math.cos(math.tau * math.log2(1 + 15 * progress))) / 2


def _fading(progress: float) -> float:
    return (1 + math.cos(math.pi * max(2 * progress - 1, 0))) / 2
