"""The losses and metrics of a run: the loss of a batch, and what its figures need from each row."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..arguments import check_number
from ..data import Block, Task
from ..tensor import Tensor, no_grad, wrap
from .heads import Head, behind, one_a_row
from .metrics import Rows, mean_by_row

Penalty = Callable[[Any, Any], Tensor]


class Scalars(NamedTuple):
    """How the figures add up whose functions give a scalar for a batch. The rest are averaged."""

    summed: tuple[str, ...] = ()
    whole: tuple[str, ...] = ()  # the function is called once, on all the outputs and targets
    # Those in outline: for each Tensor, the softmax or sigmoid that makes it from what is kept.
    outline: Any = ()

    def arguments(self, columns: Sequence[Any]) -> tuple[Any, Any]:
        """The outputs and the targets, from the last of the `columns` that `measure` gave."""
        kept = iter(columns[-len(flatten(self.outline)) :])
        return mapped(lambda op: getattr(Tensor(next(kept)), op or "detach")(), self.outline)


AVERAGED = Scalars()


class Objective:
    """A `Head` for each target. A list or a dict of losses makes several."""

    def __init__(self, loss: Any, metrics: Any, loss_weights: Any = None) -> None:
        keys: list[Any] = [None]
        if isinstance(loss, Mapping | list | tuple):
            keys = [*loss] if isinstance(loss, Mapping) else [*range(len(loss))]
            if not keys or (
                isinstance(loss, Mapping) and not all(isinstance(k, str) for k in keys)
            ):
                raise ValueError(
                    f"loss needs an entry for each target, by position or name: {loss!r}"
                )
        elif loss_weights is not None:
            raise ValueError("loss_weights needs a list or a dict of losses")
        is_by_target = isinstance(metrics, Mapping) or any(
            isinstance(m, list | tuple) for m in metrics
        )
        lists = _for_each("metrics", metrics, keys, ()) if is_by_target else [metrics] * len(keys)
        weights = _for_each("loss_weights", {} if loss_weights is None else loss_weights, keys, 1)
        self.heads = [
            Head(
                loss if key is None else loss[key],
                listed(chosen),
                key,
                check_number("a loss weight", weight),
            )
            for key, chosen, weight in zip(keys, lists, weights, strict=True)
        ]
        self.task = self.heads[0].task if keys == [None] else Task.UNKNOWN
        self.is_class_weighted = any(head.class_weight is not None for head in self.heads)
        self.has_own_loss = not all(head.has_terms for head in self.heads)
        self.has_own_functions = self.has_own_loss or any(head.own_metrics for head in self.heads)
        self.names = ["loss"]  # of the figures, in the order of the logs
        for head in self.heads:
            for name in [head.loss_name] * (head.key is not None) + head.names:
                if name in ("lr", *self.names) or name.removeprefix("val_") in self.names:
                    raise ValueError(f"each metric needs a name of its own, but {name!r} is taken")
                self.names.append(name)

    def by_head(self, function: Callable[[Head], Any]) -> Any:
        """`function` of each head, grouped as the targets are."""
        results = {head.key: function(head) for head in self.heads}
        return (
            results[None]
            if None in results
            else tuple(results.values())
            if 0 in results
            else results
        )

    def goal(self) -> Any:
        """What a `Reader` must hold the targets to."""
        return self.by_head(Head.goal)

    def probabilities(self, output: Any, checks: bool = False) -> Any:
        """Of several outputs, those that no cross-entropy trains are left as they are."""

        def convert(head: Head) -> Any:
            own = head.pick(output)
            if head.key is not None and head.task in (Task.REGRESSION, Task.UNKNOWN):
                return own
            if not isinstance(own, Tensor):
                raise ValueError("several outputs have probabilities only if each has its own loss")
            if checks:
                head.check_logits(own)
            return head.probabilities(own)

        return self.by_head(convert)

    def checked_probabilities(self, output: Any) -> Any:
        return self.probabilities(output, checks=True)

    def is_itemised(self, scalars: Scalars) -> bool:
        """Whether the loss's figure is made of parts, and is not just the mean over the rows."""
        return (
            self.heads[0].key is not None
            or self.is_class_weighted
            or "loss" in scalars.whole + scalars.summed
        )

    def total_weights(self, block: Block) -> list[float]:
        """For each head, the sum over the rows of the sample weight times the class weight."""
        totals, targets = [], block.layout.unpack(block.sources)[1]
        dtypes = block.layout.unpack(block.dtypes)[1]
        for head in self.heads:
            if head.class_weight is None:
                totals.append(block.total_weight())
                continue
            weights = head.class_weights(head.pick(targets), head.pick(dtypes).kind == "i")
            weights = weights * block.sources[-1] if block.layout.weighted else weights
            totals.append(float(weights[block.row_numbers()].sum()))
        return totals

    def measure(
        self,
        output: Any,
        target: Any,
        weights: Tensor | None,
        penalty: Tensor | None = None,
        mean_weights: Sequence[Tensor] | None = None,
        scalars: Scalars = AVERAGED,
    ) -> tuple[Tensor, Rows]:
        """The loss of a batch, and the columns that a `Tally` reads, each with a row for each row.

        Each head's weighted loss is divided by its entry of `mean_weights`, the mean over the whole
        set. The batch's own mean would undo a rare heavy row.
        """
        rows, itemised = len(flatten(target)[0]), self.is_itemised(scalars)
        losses, row_losses, columns = [], [], []
        for index, head in enumerate(self.heads):
            own = head.pick(output), head.pick(target)
            terms, class_weights = head.terms(*own, rows)
            divisor = None if mean_weights is None else mean_weights[index]
            loss = _weighted_mean(terms, weights, divisor)
            losses.append(loss if head.weight == 1 else head.weight * loss)
            with no_grad():
                by_row = _by_row(terms, rows, head.loss_name in scalars.summed)
                row_losses.append(by_row if head.weight == 1 else head.weight * by_row)
                columns += [by_row] * itemised
                columns += [] if class_weights is None else [mean_by_row(class_weights)]
                columns += head.error_columns(*own) if head.error_readers else []
                columns += head.class_columns(*own) if head.class_readers else []
                for name, metric in head.own_metrics.items():
                    if name not in scalars.whole:
                        values = one_a_row(metric(*own), rows, "a metric")
                        columns.append(_by_row(values, rows, name in scalars.summed))
        with no_grad():
            if penalty is not None:
                row_losses.append(penalty.broadcast_to((rows,)))
                columns += row_losses[-1:] * itemised
            if scalars.whole:
                columns += _kept(output, target, rows, scalars)
            first = [sum(row_losses[1:], row_losses[0]), *([] if weights is None else [weights])]
        losses += [] if penalty is None else [penalty]
        return sum(losses[1:], losses[0]), tuple(map(plain, first + columns))


def listed(metrics: Any) -> Any:
    """One metric, or none, as a list. Those for several targets stay a dict."""
    if isinstance(metrics, Mapping):
        return dict(metrics)
    return [metrics] if isinstance(metrics, str) or callable(metrics) else list(metrics or ())


def _for_each(name: str, given: Any, keys: list[Any], default: Any) -> list[Any]:
    """An entry of `given` for each target. A dict may leave some out."""
    if isinstance(given, Mapping) and given.keys() <= {*keys}:
        return [given.get(key, default) for key in keys]
    if isinstance(given, list | tuple) and keys == [*range(len(given))]:
        return list(given)
    wanted = "one loss" if keys == [None] else f"losses for the targets {keys}"
    raise ValueError(f"{name} must be grouped as loss is, which has {wanted}, not {given!r:.80}")


def _weighted_mean(terms: Tensor, weights: Tensor | None, divisor: Tensor | None) -> Tensor:
    if weights is not None:
        if terms.ndim == 0:
            raise ValueError("to be weighted, a loss must return one value a row, not a scalar")
        terms = terms * weights.reshape((-1,) + (1,) * (terms.ndim - 1))
    mean = terms.mean() if terms.ndim else terms
    return mean if divisor is None else mean / divisor.astype(mean.dtype)


def _by_row(values: Tensor, rows: int, is_sum: bool) -> Tensor:
    if values.ndim:
        return mean_by_row(values)
    return (values / rows if is_sum else values).broadcast_to((rows,))


def _kept(output: Any, target: Any, rows: int, scalars: Scalars) -> list[Tensor]:
    parts = flatten((output, target))
    if len(parts) != len(flatten(scalars.outline)) or not are_rows(parts, rows):
        raise ValueError(
            f"{scalars.whole[0]} is computed from all the outputs at once, but the model returns "
            "other outputs in train mode than in eval mode: make it return one value a row"
        )
    return [behind(part)[1] for part in parts]


def are_rows(parts: list[Any], rows: int) -> bool:
    return all(isinstance(part, Tensor) and part.shape[:1] == (rows,) for part in parts)


def flatten(tree: Any) -> list[Any]:
    """The leaves of nested tuples, lists and dicts."""
    if isinstance(tree, Mapping):
        tree = [*tree.values()]
    if isinstance(tree, tuple | list):
        return [leaf for branch in tree for leaf in flatten(branch)]
    return [tree]


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `function` applied to each leaf, in the order of `flatten`."""
    if isinstance(tree, Mapping):
        return {key: mapped(function, branch) for key, branch in tree.items()}
    if isinstance(tree, tuple | list):
        branches = [mapped(function, branch) for branch in tree]
        return getattr(tree, "_make", type(tree))(branches)
    return function(tree)


def plain(tensor: Tensor) -> Tensor:
    """The values alone: no graph, and no remembered logits for a program to keep too."""
    return wrap(tensor.raw)
