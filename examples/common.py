"""What the examples share: their command line, and where their plots go."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt

import tinygrad_mlp as tm


def read_options(description, **defaults):
    """Offer `--seed` and an option for each default, then seed the library."""
    parser = argparse.ArgumentParser(description=description)
    for name, value in {"seed": 0, **defaults}.items():
        parser.add_argument(f"--{name}", type=type(value), default=value, help=f"default: {value}")
    options = parser.parse_args()
    tm.manual_seed(options.seed)
    return options


def save_plot(figure, name):
    path = Path("plots", f"{name}.png")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110, bbox_inches="tight")
    plt.close(figure)
    print(f"saved {path}")
