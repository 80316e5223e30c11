"""A picture of a run."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from .harness import Record
from .report import Row, rows

_OURS, _PEER, _MISSED = "#1769aa", "#b4bcc4", "#d1495b"


def _draw_workload(axes: Axes, row: Row) -> None:
    """Bars of steps per second, labelled with the time of a step."""
    times = {name: median(s) for name, s in {"tinygrad_mlp": row.ours, **row.peers}.items()}
    names = sorted(times, key=times.__getitem__, reverse=True)
    colors = [_OURS if name == "tinygrad_mlp" else _PEER for name in names]
    bars = axes.barh(names, [1 / times[name] for name in names], color=colors)
    micros = [times[name] * 1e6 for name in names]
    axes.bar_label(bars, [f" {t:,.{0 if t >= 10 else 2}f} µs" for t in micros], fontsize=8)
    axes.set_title(f"{row.name}: {row.ratio:.1f}x the fastest peer", loc="left", fontsize=10)
    axes.set(xticks=[], xlim=(0, 1.4 / min(times.values())))
    axes.tick_params(length=0, labelsize=8)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def _draw_ratios(axes: Axes, cases: Sequence[Row]) -> None:
    """A dot for each case, in a line for each group."""
    groups = list(dict.fromkeys(row.group for row in cases))
    for missed, color, label in [(False, _OURS, "a case"), (True, _MISSED, "under its target")]:
        dots = [(i, row) for i, row in enumerate(cases) if (row.margin < 1) == missed]
        heights = [groups.index(row.group) + (i % 5 - 2) / 12 for i, row in dots]
        ratios = [row.ratio or 0 for _, row in dots]
        axes.scatter(ratios, heights, s=18, color=color, alpha=0.8, linewidths=0, label=label)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_yticks(range(len(groups)), groups)
    axes.set(ylim=(len(groups) - 0.5, -0.5), xlabel="the fastest peer's time over ours")
    axes.grid(axis="x", alpha=0.3)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, fontsize=8)
    axes.set_title("Every case", loc="left", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)


def save_chart(record: Record, path: Path) -> None:
    """The training workloads as bars, above the ratio of every case."""
    cases = [row for row in rows(record) if row.ours and row.peers]
    training = [row for row in cases if row.group == "training"]
    bar_rows = -(-len(training) // 3)
    figure = Figure(figsize=(10, 1.9 * bar_rows + 3.4), layout="constrained")
    grid = figure.add_gridspec(bar_rows + 1, 3, height_ratios=[1] * bar_rows + [1.7])
    for i, row in enumerate(training):
        _draw_workload(figure.add_subplot(grid[i // 3, i % 3]), row)
    _draw_ratios(figure.add_subplot(grid[-1, :]), cases)
    machine = record["machine"]
    figure.suptitle(
        f"Speed on {machine['threads']} threads of {machine['cpu']}, {machine['instruction_set']}."
        " Longer bars train faster; labels give the time of a step.",
        fontsize=10,
    )
    figure.savefig(path, dpi=130)
