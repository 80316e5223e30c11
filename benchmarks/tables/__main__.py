"""Fit each contender to each table, and report its error and its time beside CatBoost's."""

import argparse
import json
import sys
from contextlib import closing
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from tinygrad_mlp.bench.tables import number, table
from tinygrad_mlp.bench.worker import Worker

from . import extremes
from .catalog import DEVELOPMENT, HELD_BACK, LARGE
from .contenders import CONTENDERS
from .measure import measure

Results = dict[str, dict[str, dict[str, Any]]]  # by contender, then by table

GROUPS = {"held back": HELD_BACK, "development": DEVELOPMENT, "large": LARGE}
_BASE = "CatBoost"


def _ratios(results: Results, contender: str, figure: str, names: Any) -> list[float]:
    """`figure` is "seconds", or "error" over the splits that both were given."""
    ratios = []
    for name in filter(results[contender].__contains__, names):
        own, base = results[contender][name], results[_BASE][name]
        errors, base_errors = zip(*zip(own["errors"], base["errors"], strict=False), strict=True)
        is_time = figure == "seconds"
        ratios.append(own[figure] / base[figure] if is_time else sum(errors) / sum(base_errors))
    return ratios


def _summary(results: Results) -> str:
    lines = []
    for group, names in GROUPS.items():
        for contender in results:
            if errors := _ratios(results, contender, "error", names):
                times = _ratios(results, contender, "seconds", names)
                lines.append(
                    {
                        "tables": f"{len(errors)} {group}",
                        "model": contender,
                        "error": f"{geometric_mean(errors):.3f}",
                        "worst error": f"{max(errors):.2f}",
                        "time": number(geometric_mean(times)),
                    }
                )
    return table(lines)


def _by_table(results: Results) -> str:
    lines = []
    for name, base in results[_BASE].items():
        line = {"table": name, "rows x columns": f"{base['rows']:,} x {base['columns']}"}
        for contender, found in results.items():
            errors = _ratios(results, contender, "error", [name])
            line[contender] = "".join(f"{e:.2f} in {found[name]['seconds']:.3g} s" for e in errors)
        lines.append(line)
    return table(lines)


def _save_chart(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    ax, names = figure.subplots(), [*HELD_BACK, *DEVELOPMENT]
    for place, (contender, found) in enumerate(results.items()):
        seconds = [found[name]["seconds"] for name in names if name in found]
        errors = _ratios(results, contender, "error", names)
        ax.scatter(seconds, errors, s=12, color=f"C{place}", alpha=0.4, linewidths=0)
        means = geometric_mean(seconds), geometric_mean(errors)
        ax.scatter(*means, s=140, color=f"C{place}", edgecolors="black", label=contender, zorder=3)
    ax.set(xscale="log", ylim=(0.6, 1.6), xlabel="seconds to fit", ylabel="error over CatBoost's")
    ax.set_title("A dot for each table, and a disc for the geometric mean", fontsize=10)
    ax.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tables", description=__doc__)
    add = parser.add_argument
    add("--groups", nargs="*", choices=GROUPS, default=[*GROUPS])
    add("--contenders", nargs="*", choices=CONTENDERS, default=[*CONTENDERS])
    add("--seed", type=int, default=0, help="of the split into training and test rows")
    add("--json", type=Path, help="keep each result here, and repeat none that it holds")
    add("--chart", type=Path)
    add("--extremes", action="store_true", help="instead, time one row and very large tables")
    options = parser.parse_args()
    if options.extremes:
        extremes.report()
        return

    is_saved = options.json and options.json.exists()
    results: Results = json.loads(options.json.read_text()) if is_saved else {}
    for contender in dict.fromkeys([*options.contenders, _BASE]):
        found = results.setdefault(contender, {})
        names = [name for group in options.groups for name in GROUPS[group] if name not in found]
        with closing(Worker()) as process:
            if names:
                process.call(measure, contender, "wine", options.seed)  # its imports are not timed
            for name in names:
                found[name] = process.call(measure, contender, name, options.seed)
                print(contender, name, found[name], file=sys.stderr)
                if options.json:
                    options.json.write_text(json.dumps(results, indent=1))
    print(f"Errors and times are over CatBoost's.\n\n{_summary(results)}\n\n{_by_table(results)}")
    if options.chart:
        _save_chart(results, options.chart)


if __name__ == "__main__":
    main()
