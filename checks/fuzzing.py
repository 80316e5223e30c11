"""What the fuzzers share: numbered cases, a memory cap, a watchdog, and a tally of outcomes."""

import argparse
import faulthandler
import itertools
import os
import random
import resource
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path

MEMORY_CAP = 1 << 30  # beyond what the process has as it starts
SECONDS_FOR_A_CASE = 60


def fuzz(run_case: Callable[[random.Random, Counter], None]) -> Counter:
    """Run cases until the time is up. An exception that escapes one, a crash or a hang fails."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--cases", type=int, help="stop after so many")
    parser.add_argument("--first", type=int, default=random.randrange(10**9), help="case number")
    options = parser.parse_args()

    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + MEMORY_CAP, size + MEMORY_CAP))
    faulthandler.enable()
    warnings.simplefilter("ignore")
    descriptor, note = tempfile.mkstemp(prefix="fuzz-")
    print(f"From case {options.first}. After a crash, {note} has the case's number.", flush=True)

    tally: Counter = Counter()
    faults = set()
    deadline = time.monotonic() + options.seconds
    for case in itertools.islice(itertools.count(options.first), options.cases):
        os.pwrite(descriptor, b"%d\n" % case, 0)
        faulthandler.dump_traceback_later(SECONDS_FOR_A_CASE, exit=True)
        try:
            run_case(random.Random(case), tally)
        except Exception as error:
            place = str(traceback.extract_tb(error.__traceback__)[-1])
            if place not in faults:
                faults.add(place)
                print(f"Case {case}:", traceback.format_exc(limit=-4), flush=True)
        tally["cases"] += 1
        if time.monotonic() > deadline:
            break
    faulthandler.cancel_dump_traceback_later()
    os.remove(note)
    print(*(f"{count:12,} {name}" for name, count in sorted(tally.items())), sep="\n")
    if faults:
        sys.exit(f"Exceptions that are not clean came from {len(faults)} places.")
    return tally
