"""The long draw: `python -m tests.crossing`, or `make crossing`."""

import argparse
import sys
import tempfile
import time
import traceback
from collections import Counter

from tests.crossing.draw import long_draw, name_of, named
from tests.crossing.laws import check


def main():
    parser = argparse.ArgumentParser(description="Hold combinations of features to the laws.")
    parser.add_argument("names", nargs="*", help="combinations to run alone, as a failure prints")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    combinations = [*map(named, arguments.names)] or long_draw(arguments.count, arguments.seed)

    endings = Counter()
    for combination in combinations:
        with tempfile.TemporaryDirectory() as folder:
            try:
                endings[check(combination, folder)] += 1
            except Exception:
                endings["failure"] += 1
                print(traceback.format_exc(limit=None if arguments.names else -1))
                print(f"FAILED  python -m tests.crossing {name_of(combination)}\n", flush=True)
    print(
        f"{endings['result']:,} results, {endings['refusal']:,} refusals and "
        f"{endings['failure']:,} failures, in {time.process_time():.0f} CPU-seconds."
    )
    return 1 if endings["failure"] else 0


if __name__ == "__main__":
    sys.exit(main())
