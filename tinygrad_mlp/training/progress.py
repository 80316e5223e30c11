"""The progress bar."""

import shutil
import sys
from time import monotonic

REFRESH_SECONDS = 0.1


class ProgressBar:
    """One tqdm line on standard error for a whole fit, drawn ten times a second and at the end.

    It calls tqdm's formatter alone. A `tqdm` object would start a thread and take locks, which
    costs more than a small fit does.
    """

    def __init__(self, first_step: int, steps: int | None, last_epoch: int | None) -> None:
        self.first_step, self.steps, self.last_epoch = first_step, steps, last_epoch
        self.started = self.drawn = monotonic()
        self.width = 0

    def update(self, step: int, epoch: int, logs: dict[str, float]) -> None:
        if monotonic() - self.drawn >= REFRESH_SECONDS:
            # A line that wrapped could not be drawn over.
            columns = shutil.get_terminal_size().columns - 1 if sys.stderr.isatty() else None
            self._draw(self._line(step, epoch, logs)[:columns], end="")

    def close(self, step: int, epoch: int, logs: dict[str, float]) -> None:
        self._draw(self._line(step, epoch, logs), end="\n")

    def _line(self, step: int, epoch: int, logs: dict[str, float]) -> str:
        from tqdm import tqdm

        layout = "{desc} |{bar:10}| {elapsed}<{remaining}" if self.steps else "{desc}, step {n}"
        return tqdm.format_meter(
            step - self.first_step,
            self.steps,
            monotonic() - self.started,
            prefix=f"epoch {epoch}/{self.last_epoch}" if self.last_epoch else f"epoch {epoch}",
            ascii=getattr(sys.stderr, "encoding", None) not in ("utf-8", "UTF-8"),
            bar_format=layout,
        ) + "".join([f", {name}={value:.4g}" for name, value in logs.items()])

    def _draw(self, line: str, end: str) -> None:
        print(f"\r{line:{self.width or 1}}{end}", end="", file=sys.stderr, flush=True)
        self.width, self.drawn = len(line), monotonic()
