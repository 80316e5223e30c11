"""Turns the record of a run into ratios, verdicts and Markdown tables."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean, median
from typing import Any

from .harness import Record

_TITLES = {
    "training": "Trainer.fit, time for one step",
    "avx2": "Trainer.fit with every contender held to AVX2",
    "draw": "Random configurations",
    "jit": "A jit step called from a Python loop",
    "eager": "Eager execution",
    "predict": "Prediction",
    "matmul": "Matrix products (m x k x n; T marks a transposed operand)",
    "activation": "Activations (function, elements, width)",
    "model": "Other models",
    "estimators": "Estimators, time for one call (parity: two classes, odd and even)",
}


@dataclass
class Row:
    """A case, or a geometric mean of cases. Times are medians, in seconds."""

    group: str
    name: str
    ratio: float | None
    target: float | None
    detail: str = ""
    ours: list[float] = field(default_factory=list)
    peers: dict[str, list[float]] = field(default_factory=dict)  # each at its better core count
    share_of_peak: float | None = None

    @property
    def fastest_peer(self) -> str | None:
        return min(self.peers, key=lambda name: median(self.peers[name]), default=None)

    @property
    def margin(self) -> float:
        """At least 1 if the target is met."""
        return (self.ratio or 0) / self.target if self.target else math.inf

    @property
    def verdict(self) -> str:
        if self.ratio is None:
            return "no result"
        return _verdict(self.margin >= 1) if self.target else ""


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def _grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _peaks(record: Record) -> dict[str, float]:
    states = _grouped([case["state"] for case in record["cases"]], lambda state: state["kernels"])
    return {kernels: max(s["peak_gflops"] for s in group) for kernels, group in states.items()}


def _row(case: Record, peak_gflops: float) -> Row:
    row = Row(case["group"], case["name"], None, case["target"], case["detail"])
    sound = [peer for peer in case["peers"] if not peer["error"]]
    for name, entries in _grouped(sound, lambda peer: peer["name"]).items():
        row.peers[name] = min((entry["seconds"] for entry in entries), key=median)
    if case["ours"]["error"]:
        return row
    row.ours = case["ours"]["seconds"]
    if case["flops"]:
        row.share_of_peak = case["flops"] / median(row.ours) / (peak_gflops * 1e9)
    if row.fastest_peer:
        row.ratio = median(row.peers[row.fastest_peer]) / median(row.ours)
        if case["capped_by_peak"] and row.share_of_peak:
            row.target = max(0.95, min(case["target"], row.ratio * 0.75 / row.share_of_peak))
    return row


def rows(record: Record) -> list[Row]:
    peaks = _peaks(record)
    means: dict[tuple[Any, ...], list[float]] = defaultdict(list)
    result = [_row(case, peaks[case["state"]["kernels"]]) for case in record["cases"]]
    for case, row in zip(record["cases"], result, strict=True):
        if case["mean"]:
            means[(row.group, *case["mean"])].append(row.ratio or 0)
    for (group, name, target), ratios in means.items():
        mean = geometric_mean(ratios) if all(ratios) else None
        result.append(Row(group, f"geometric mean, {name}", mean, target))
    return result


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _time(seconds: Sequence[float]) -> str:
    """The median in microseconds, and half the range of the turns."""
    if not seconds:
        return ""
    spread = (max(seconds) - min(seconds)) / 2 / median(seconds)
    return f"{_number(median(seconds) * 1e6)} ±{spread:.0%}"


def _table(lines: Sequence[dict[str, str]]) -> str:
    """Markdown that also lines up in a terminal. Empty columns are left out."""
    columns = [name for name in lines[0] if any(line[name] for line in lines)]
    widths = [max(len(name), *(len(line[name]) for line in lines)) for name in columns]
    cells = [columns, ["-" * width for width in widths]]
    cells += [[line[name] for name in columns] for line in lines]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)


def _ratio_table(rows: Sequence[Row], every_peer: bool) -> str:
    names = dict.fromkeys(name for row in rows for name in row.peers)
    lines = []
    for row in rows:
        if every_peer:
            label = row.name
            peers = {f"{name}, µs": _time(row.peers.get(name, [])) for name in names}
        else:
            label, best = f"{row.group} {row.name}", row.fastest_peer or ""
            peers = {"fastest peer": best, "its µs": _time(row.peers.get(best, []))}
        lines.append(
            {
                "case": label,
                "ratio": f"{row.ratio:.2f}x" if row.ratio else "",
                "target": f"{row.target:.3g}x" if row.target else "",
                "verdict": row.verdict,
                "of peak": f"{row.share_of_peak:.0%}" if row.share_of_peak else "",
                "ours, µs": _time(row.ours),
                **peers,
                "what": row.detail if row.detail != row.name else "",
            }
        )
    return _table(lines)


def _figure_table(figures: Sequence[Record]) -> str:
    return _table(
        [
            {
                "measure": f["name"],
                "value": _number(f["value"]) + f["unit"],
                "at most": "" if f["limit"] is None else _number(f["limit"]) + f["unit"],
                "verdict": "" if f["limit"] is None else _verdict(f["value"] <= f["limit"]),
                "note": f["note"],
            }
            for f in figures
        ]
    )


def _was_far(case: Record, trips: Sequence[float]) -> bool:
    """By the round trips around each round if those were watched, else by the one at the end."""
    if case["spoilt_rounds"] is not None:
        return bool(case["spoilt_rounds"])
    return bool(trips) and not case["state"]["round_trip_ns"] <= 4 * trips[0]  # NaN: it timed out


def _conditions(record: Record) -> str:
    machine, cases, peaks = record["machine"], record["cases"], _peaks(record)
    notes = [
        f"CPU: {machine['cpu']}, {machine['system']}; instruction set: "
        f"{machine['instruction_set']}; threads: {machine['threads']}.",
        f"Versions: {', '.join(map(' '.join, machine['versions'].items()))}.",
        f"NumPy's BLAS kernel: {', '.join(machine['blas'])}.",
        "Images: the real MNIST and Fashion-MNIST."
        if machine["real_images"]
        else "Images: synthetic, as sparse as the real ones. Set TINYGRAD_MLP_DATA to use those.",
    ]
    if cases:
        notes += [
            f"Peak GFLOP/s: {', '.join(f'{peak:.0f} ({name})' for name, peak in peaks.items())}.",
            "Times are medians, ± half the range. A ratio is the fastest peer's time over ours.",
        ]
    trips = sorted(filter(math.isfinite, [case["state"]["round_trip_ns"] for case in cases]))
    if trips:
        notes.append(
            f"Core round trip: {median(trips):.0f} ns ({trips[0]:.0f} to {trips[-1]:.0f})."
        )
    if any(case["group"] == "draw" for case in cases):
        notes.append(f"Seed of the random configurations: {record['seed']}.")
    warnings = {
        "These settings slow NumPy; unset them for this command": machine["blas_overrides"],
        "Not installed": sorted({name for case in cases for name in case["absent"]}),
        "The peers' times are from an earlier run, so this one is for tuning only, in": sorted(
            {case["group"] for case in cases if case["peers_are_earlier"]}
        ),
        "A slow spell (under 80% of the best peak, or a long round trip) touched": [
            case["id"]
            for case in cases
            if case["state"]["peak_gflops"] < 0.8 * peaks[case["state"]["kernels"]]
            or _was_far(case, trips)
        ],
    }
    notes += [f"**{text}: {', '.join(names)}.**" for text, names in warnings.items() if names]
    notes += [f"**{failure.splitlines()[0]}**" for c in cases for failure in failures(c)]
    return "\n".join(f"- {note}" for note in notes)


def failures(case: Record) -> list[str]:
    """For each contender without a time, a line that says why, then any traceback."""
    return [
        f"No time for {entry['name']} in {case['id']}: {entry['error']}"
        for entry in [case["ours"], *case["peers"]]
        if entry["error"]
    ]


def markdown(record: Record) -> str:
    """The whole run: its conditions, then a table for each group."""
    sections = {"The run": _conditions(record)}
    for group, members in _grouped(rows(record), lambda row: row.group).items():
        sections[_TITLES.get(group, group.capitalize())] = _ratio_table(members, every_peer=True)
    for group, figures in _grouped(record["figures"], lambda figure: figure["group"]).items():
        sections[group] = _figure_table(figures)
    if lost := [row for row in rows(record) if row.ratio and row.ratio < 1]:
        sections["Cases in which a peer is faster"] = _ratio_table(lost, every_peer=False)
    return "\n\n".join(f"### {title}\n\n{body}" for title, body in sections.items())


def worst_first(record: Record) -> str:
    """Every ratio in one table, with the one furthest under its target at the top."""
    parts = [_conditions(record)]
    if record["cases"]:
        parts.append(_ratio_table(sorted(rows(record), key=lambda r: r.margin), every_peer=False))
    if record["figures"]:
        parts.append(_figure_table(record["figures"]))
    return "\n\n".join(parts)
