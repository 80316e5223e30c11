"""Turns the record of a run into ratios, verdicts and Markdown tables."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean, median
from typing import Any

from .harness import Record
from .scaling import USUAL_ROUND_TRIP_NS
from .tables import (
    number,
    ratio_of_rounds,
    rounded_down,
    scaling_tables,
    split_by_distance,
    table,
    verdict,
)

_TITLES = {
    "training": "Trainer.fit, time for one step",
    "avx2": "Trainer.fit with every contender held to AVX2",
    "draw": "Random configurations",
    "kinds": "Models that are not plain stacks",
    "jit": "A jit step called from a Python loop",
    "eager": "Eager execution",
    "predict": "Prediction",
    "matmul": "Matrix products (m x k x n; T marks a transposed operand)",
    "activation": "Activations (function, elements, width)",
    "perceptron": "The perceptron",
    "estimators": "Estimators, time for one call (parity: two classes, odd and even)",
}
_SHOWN_WHOLE = ("training", "avx2", "kinds")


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
    near: str = ""  # the ratio in the rounds in which the cores were near each other
    far: str = ""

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
        return verdict(self.margin >= 1) if self.target else ""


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
        theirs = median(row.peers[row.fastest_peer])
        near, far = split_by_distance([theirs / s for s in row.ours], case["round_trips_ns"])
        row.near, row.far = ratio_of_rounds(near), ratio_of_rounds(far)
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


def _time(seconds: Sequence[float]) -> str:
    """The median in microseconds, and half the range of the turns."""
    if not seconds:
        return ""
    spread = (max(seconds) - min(seconds)) / 2 / median(seconds)
    return f"{number(median(seconds) * 1e6)} ±{spread:.0%}"


def _ratio_table(rows: Sequence[Row], every_peer: bool) -> str:
    names = dict.fromkeys(name for row in rows for name in row.peers)
    has_one_group = len({row.group for row in rows}) == 1
    lines = []
    for row in rows:
        if every_peer:
            peers = {f"{name}, µs": _time(row.peers.get(name, [])) for name in names}
        else:
            best = row.fastest_peer or ""
            peers = {"fastest peer": best, "its µs": _time(row.peers.get(best, []))}
        lines.append(
            {
                "case": row.name if has_one_group else f"{row.group} {row.name}",
                "ratio": f"{rounded_down(row.ratio)}x" if row.ratio else "",
                "near": row.near,
                "far": row.far,
                "target": f"{row.target:.3g}x" if row.target else "",
                "verdict": row.verdict,
                "of peak": f"{row.share_of_peak:.0%}" if row.share_of_peak else "",
                "ours, µs": _time(row.ours),
                **peers,
                "what": row.detail if row.detail != row.name else "",
            }
        )
    return table(lines)


def _is_met(figure: Record) -> bool:
    value, limit = figure["value"], figure["limit"]
    return value <= limit if figure["bound"] == "at most" else value >= limit


def _figure_table(figures: Sequence[Record]) -> str:
    return table(
        [
            {
                "measure": f["name"],
                "value": (rounded_down if f["bound"] == "at least" else number)(f["value"])
                + f["unit"],
                "target": ""
                if f["limit"] is None
                else f"{f['bound']} {number(f['limit'])}{f['unit']}",
                "verdict": "" if f["limit"] is None else verdict(_is_met(f)),
                "note": f["note"],
            }
            for f in figures
        ]
    )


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
    trips = [trip for case in cases + record["scaling"] for trip in case["round_trips_ns"]]
    for name, some in zip(("near", "far"), split_by_distance(trips, trips), strict=True):
        if some:
            notes.append(f"The cores were {name} in {len(some)} rounds: {median(some):.0f} ns.")
    if any(math.isnan(case["round_trips_ns"][-1]) for case in record["scaling"]):
        notes.append(
            f"Where no second core answered, simulations assume {USUAL_ROUND_TRIP_NS} ns "
            "for a round trip between cores."
        )
    if any(case["group"] == "draw" for case in cases):
        notes.append(f"Seed of the random configurations: {record['seed']}.")
    warnings = {
        "These settings slow NumPy; unset them for this command": machine["blas_overrides"],
        "Not installed": sorted({name for case in cases for name in case["absent"]}),
        "The peers' times are from an earlier run, so this one is for tuning only, in": sorted(
            {case["group"] for case in cases if case["peers_are_earlier"]}
        ),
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
    groups = _grouped(rows(record), lambda row: row.group)
    sections = {_title(group): _ratio_table(members, True) for group, members in groups.items()}
    sections |= scaling_tables(record["scaling"], every_case=True)
    for group, figures in _grouped(record["figures"], lambda figure: figure["group"]).items():
        sections[group] = _figure_table(figures)
    return _page(record, sections)


def summary(record: Record) -> str:
    """The named training cases, and one line for each other group."""
    sections, lines = {}, []
    for group, members in _grouped(rows(record), lambda row: row.group).items():
        if group in _SHOWN_WHOLE:
            sections[_title(group)] = _ratio_table(members, every_peer=False)
        elif ratios := [row.ratio for row in members if row.ours and row.ratio]:
            aimed = [row for row in members if row.ours and row.target]
            met = sum(row.margin >= 1 for row in aimed)
            means = [
                f"{rounded_down(r.ratio or 0)}x for {r.target}x" for r in members if not r.ours
            ]
            lines.append(
                {
                    "group": _title(group).partition(" (")[0],
                    "cases": str(len(ratios)),
                    "lowest": f"{rounded_down(min(ratios))}x",
                    "highest": f"{rounded_down(max(ratios))}x",
                    "met their target": f"{met} of {len(aimed)}" if aimed else "",
                    "means, and their targets": "; ".join(means),
                }
            )
    if lines:
        sections["The other cases"] = table(lines)
    sections |= scaling_tables(record["scaling"], every_case=False)
    if aimed_at := [figure for figure in record["figures"] if figure["limit"] is not None]:
        sections["Start-up, memory and accuracy"] = _figure_table(
            [f | {"note": ""} for f in aimed_at]
        )
    return _page(record, sections)


def _title(group: str) -> str:
    return _TITLES.get(group, group.capitalize())


def _page(record: Record, sections: dict[str, str]) -> str:
    sections = {"The run": _conditions(record)} | sections
    if lost := [row for row in rows(record) if row.ratio and row.ratio < 1]:
        sections["Cases in which a peer is faster"] = _ratio_table(lost, every_peer=False)
    return "\n\n".join(f"### {title}\n\n{body}" for title, body in sections.items())


def worst_first(record: Record) -> str:
    """Every ratio in one table, with the one furthest under its target at the top."""
    parts = [_conditions(record)]
    if record["cases"]:
        parts.append(_ratio_table(sorted(rows(record), key=lambda r: r.margin), every_peer=False))
    parts += scaling_tables(record["scaling"], every_case=True).values()
    if record["figures"]:
        parts.append(_figure_table(record["figures"]))
    return "\n\n".join(parts)
