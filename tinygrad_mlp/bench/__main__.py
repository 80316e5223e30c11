"""Time training, prediction, matmul and activations against NumPy and scikit-learn, and
show what each of this machine's cores adds."""

import argparse
import json
import sys
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from tqdm import tqdm

from ..kernels.settings import instruction_set
from . import cases, report
from .cases import NUMPY, SKLEARN
from .harness import Session


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tinygrad_mlp.bench", description=__doc__)
    add = parser.add_argument
    add(
        "-k",
        metavar="TEXT",
        nargs="+",
        default=[""],
        help="only cases with one of these in the name",
    )
    add("--json", metavar="FILE", type=Path, help="save every measurement")
    add("--chart", metavar="FILE", type=Path, help="draw the result, as .png or .svg")
    add("--load", metavar="FILE", type=Path, help="time nothing, and report a saved run")
    add("--summary", action="store_true", help="print only the summary, and the cases that we lose")
    options = parser.parse_args(arguments)
    show = report.summary if options.summary else report.markdown

    available = [
        *cases.training([NUMPY, SKLEARN], instruction_set() == "avx512"),
        *cases.prediction([NUMPY, SKLEARN]),
        *cases.matmul(["float32"], ["NN"]),
        *cases.activations([NUMPY], ["float32"]),
    ]
    chosen = [case for case in available if any(text in str(case) for text in options.k)]
    if not chosen:
        parser.error(f"-k matches none of {', '.join(map(str, available))}")
    if options.chart and not find_spec("matplotlib"):
        parser.error("--chart needs matplotlib: pip install matplotlib")
    for path in filter(None, [options.json, options.chart]):
        if not path.parent.is_dir():
            parser.error(f"cannot write {path}: there is no folder {path.parent}")

    if options.load:
        try:
            record = json.loads(options.load.read_text())
            text = show(record)
        except (OSError, ValueError, LookupError, TypeError) as error:
            parser.error(f"{options.load} is not a saved run: {error!r}")
    else:
        with closing(Session()) as session:
            for case in tqdm(chosen, unit="case", leave=False, disable=None):
                session.measure(replace(case, rounds=3))
                if case.group == "training":
                    session.measure_scaling(replace(case, rounds=3))
        record, text = session.record, show(session.record)

    print(text)
    if options.json:
        options.json.write_text(json.dumps(record, indent=1))
    if options.chart:
        from .chart import save_chart

        save_chart(record, options.chart)
    if failures := [failure for case in record["cases"] for failure in report.failures(case)]:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
