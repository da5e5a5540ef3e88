"""Measures what twinrun adds to the frameworks. docs/performance.md explains each figure.

python benchmarks/overhead [PART ...] [--inspect PYTHON] [--quick]
"""

import argparse
import csv
import sys
from functools import partial
from pathlib import Path
from statistics import fmean, median

from measure import Bench, Taken, serving

ARMS, CALLS_PER_TRIAL, CONCURRENCY = ("graph", "conversation"), 4, 16


def cpu(bench: Bench, options: argparse.Namespace) -> None:
    trials, rounds = (3, 1) if options.quick else (500, 5)
    ways = {}
    for arm in ARMS:
        ways[f"{arm}, bare"] = partial(bench.bare, arm)
        ways[f"{arm}, twinrun"] = partial(bench.twinrun, arm)
    if options.inspect:
        ways["Inspect AI"] = partial(bench.inspect, options.inspect.absolute())
    for run in () if options.quick else ways.values():
        run(1, 1)  # fills the caches
    whole, beyond = ({name: [] for name in ways} for _ in range(2))
    for _ in range(rounds):
        sent = {}
        for name, run in ways.items():
            taken = run(trials, CONCURRENCY)
            start_up = 0 if options.quick else run(1, 1).cpu
            sent[name] = set(taken.ledger["sent"])
            whole[name].append(1000 * taken.cpu / (trials * CALLS_PER_TRIAL))
            beyond[name].append(1000 * (taken.cpu - start_up) / ((trials - 1) * CALLS_PER_TRIAL))
        for name, requests in sent.items():
            assert len(requests) >= trials * CALLS_PER_TRIAL, f"{name} left work undone"
            model = f"{name.split(',')[0] if ',' in name else 'graph'}, twinrun"
            # twinrun also sends one call that checks the provider.
            assert len(requests ^ sent[model]) <= 1, f"{name} did other work than {model}"
    pairs = [(f"{arm}, twinrun", f"{arm}, bare") for arm in ARMS]
    pairs += [("Inspect AI", f"{arm}, twinrun") for arm in ARMS if options.inspect]
    print("CPU per call in ms, as the median (and range) of rounds: in all; beyond start-up")
    for name in ways:
        print(f"  {name}: {spread(whole[name])}; {spread(beyond[name])}")
    for a, b in pairs:
        ratios = ([x / y for x, y in zip(of[a], of[b], strict=True)] for of in (whole, beyond))
        print(f"  {a} over {b}: {'; '.join(map(spread, ratios))}")


def throughput(bench: Bench, options: argparse.Namespace) -> None:
    in_flight, waves, latency = (4, 1, 0.1) if options.quick else (256, 5, 10)
    ideal = waves * CALLS_PER_TRIAL * latency
    for arm in ARMS:
        taken = bench.twinrun(arm, in_flight * waves, in_flight, latency=latency)
        # The first call is the check of the provider.
        calling = taken.ledger["answered"][-1] - taken.ledger["arrived"][1]
        print(
            f"{in_flight} in flight, {arm}: {ideal / calling:.1%} of the ideal throughput from the "
            f"first trial's call to the last reply; {ideal / (taken.ended - taken.started):.1%} "
            "over the whole command"
        )


def scale(bench: Bench, options: argparse.Namespace) -> None:
    def figures(trials: int) -> list[float]:
        taken = bench.twinrun("graph", trials, CONCURRENCY)
        first, last = taken.ledger["arrived"][1], taken.ledger["answered"][-1]
        return [
            1000 * (last - first) / trials,
            1000 * (taken.ended - taken.started) / trials,
            max(size for moment, size in taken.memory if moment <= last) / 2**20,
            max(size for _, size in taken.memory) / 2**20,
        ]

    few, many = (2, 4) if options.quick else (2000, 20000)
    before, large, after = map(figures, (few, many, few))
    names = ("ms per trial", "ms per trial, whole command", "MiB", "MiB, whole command")
    print(f"{many} trials, against the mean of {few} before and after")
    for name, big, *small in zip(names, large, before, after, strict=True):
        print(f"  {name}: {big:.1f} / {fmean(small):.1f} = {big / fmean(small):.2f}")


def store(bench: Bench, options: argparse.Namespace) -> None:
    def size(trials: int, turns: int) -> int:
        taken = bench.twinrun("conversation", trials, 4, "--max-turns", str(turns), own=False)
        assert column(taken, "turns") == [turns] * trials
        return (taken.out / "run.sqlite").stat().st_size

    # The first trial's size is mostly the empty tables, which would flatter the ratio.
    trials, lengths = (6, (3, 6)) if options.quick else (21, (10, 100))
    short, long = ((size(trials, n) - size(1, n)) / (trials - 1) / 1024 for n in lengths)
    print(f"KiB for a chat of {lengths} turns: {short:.1f} and {long:.1f}, or {long / short:.1f}x")


def seconds(bench: Bench, options: argparse.Namespace) -> None:
    for latency in (0.01,) if options.quick else (1, 0.1):
        for arm in ARMS:
            sizes = {1: 1, 2: 2} if options.quick else {1: 8, 64: 320}
            for at_once, trials in sizes.items():
                taken = bench.twinrun(arm, trials, at_once, latency=latency)
                served = sum(taken.ledger["answered"][1:]) - sum(taken.ledger["arrived"][1:])
                print(
                    f"{arm}, latency {latency}, concurrency {at_once}: "
                    f"{fmean(column(taken, 'seconds')):.3f} seconds per trial, "
                    f"{served / trials:.3f} by the server's clock"
                )


def column(taken: Taken, name: str) -> list[float]:
    with (taken.out / "trials.csv").open(encoding="utf-8-sig") as file:
        return [float(row[name]) for row in csv.DictReader(file)]


def spread(values: list[float]) -> str:
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cpu, throughput, scale, store, seconds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--inspect", type=Path, help="A Python that has inspect-ai and openai.")
    parser.add_argument("--quick", action="store_true", help="Only shows that it runs.")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"There is no part {min(unknown)}. Choose from: {', '.join(parts)}.")
    sys.stdout.reconfigure(line_buffering=True)
    with serving() as bench:
        for name in options.parts or parts:
            parts[name](bench, options)
