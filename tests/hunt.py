"""Put seeded operators and networks through `optimize`, Vela and the emulator, and print what Vela gets wrong.

A fault that `snugnet.consumers.vela` knows of is avoided beforehand, and so is not printed. Linux only.
"""

import argparse
import itertools
import sys
import time
from collections import Counter

from support import hunting
from support.vela import forked

import snugnet
from snugnet.targets.ethos_u import vela


def outcome_of(number, show):
    if (case := hunting.draw_case(number)) is None:
        return "no model", ""
    model, options = case
    if show:
        print(model.graph)
    try:
        reports = [result.report for result in hunting.compile_case(model, options)]
    except snugnet.SnugnetError as error:
        if "Vela fails" in str(error) and hunting.is_known_refusal(model, options["target"]):
            return "refused by Vela, as warned", ""
        return "fault", f"{options['target']} {model.graph.values()[0].dtype}: {error}"
    if found := [line for report in reports for line in hunting.new_faults(report)]:
        return "fault, steered round", f"{options['target']} {model.graph.values()[0].dtype}: {found[0]}"
    if any(report.single_steps for report in reports):
        return "single steps", ""
    return "exact" if reports[0].subgraphs else "all on the CPU", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--cases", type=int, nargs="+", help="run just these cases, and show their graphs")
    args = parser.parse_args()

    vela.execute = forked
    counts, deadline = Counter(), time.monotonic() + 60 * args.minutes
    for number in args.cases or itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(args.first)):
        outcome, detail = outcome_of(number, show=bool(args.cases))
        counts[outcome] += 1
        if detail:
            print(f"case {number}: {outcome}: {detail}", flush=True)
    print(f"{counts.total():,} cases: " + ", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common()))
    return 1 if any(outcome.startswith("fault") for outcome in counts) else 0


if __name__ == "__main__":
    sys.exit(main())
