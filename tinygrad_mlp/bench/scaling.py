"""What each further thread gains: measured on this machine's cores, and simulated beyond them."""

import math
import pkgutil
from typing import Any

from ..kernels import machine
from ..kernels.settings import get_num_threads, set_num_threads
from .tasks import Trial

SIMULATED_THREADS = (2, 4, 8, 16)  # two is the check of the simulation against real cores
USUAL_ROUND_TRIP_NS = 100  # for a machine that has one core, or whose others are busy


def measure(function: str, task: object, rounds: int, turn_seconds: float) -> dict[str, Any]:
    """Time the trial `function(task)` on 1, 2, 4... threads in turns. Run it in a worker."""
    trial: Trial = pkgutil.resolve_name(function)(task)
    most = get_num_threads()
    counts = sorted({*(2**power for power in range(most.bit_length())), most})
    seconds: dict[str, list[float]] = {str(count): [] for count in counts}
    trips = []
    for _ in range(rounds):
        for count in counts:
            set_num_threads(count)
            trial.run()  # a new thread count needs a new schedule
            seconds[str(count)].append(trial.seconds(turn_seconds))
        trips.append(machine.core_round_trip_ns())
    trip = USUAL_ROUND_TRIP_NS if math.isnan(trips[-1]) else trips[-1]
    simulated = {
        str(count): machine.simulated_step_seconds(trial.run, count, trip) / trial.count
        for count in (1, *SIMULATED_THREADS)
    }
    return {"seconds": seconds, "round_trips_ns": trips, "simulated": simulated}
