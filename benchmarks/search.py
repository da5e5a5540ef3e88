"""Races set-ups on published results, beside successive halving. Exits 1 if a target is missed.

python benchmarks/search.py FOLDER [--draws N] [--seed N] [--only NAME]

FOLDER holds CSV files with the columns case, arm, success and cost_usd, and one trial for each
case and arm. Every method gets the same draws of set-ups, and the same order of cases.
"""

import argparse
import math
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pick import with_error
from real_picks import RULE, Published, Trials, race, some, table

from twinrun.analysis.decision.deciding import Chooser
from twinrun.analysis.decision.race import confirming_cases
from twinrun.analysis.rows import Results, Row

SET_UPS, LEAST_AGREEMENT, MOST_DOLLARS = 12, 0.9, 0.15
HALVING_BUDGETS = (0.1, 0.15, 0.2, 0.3, 0.4, 0.6)
"""As shares of a full run's trials."""


class Outcome(NamedTuple):
    agrees: bool
    is_right: bool
    dollars: float
    """As a share of the full run's, like the next."""
    confirming: float = 0


def dollars(rows: list[Row]) -> float:
    return float(sum(row.cost_usd or 0 for row in rows))


def mean(values: list) -> float:
    known = [float(value) for value in values if value is not None]
    return sum(known) / len(known) if known else math.nan


def picked(results: Results) -> str | None:
    pick = Chooser.of(results.grouped()["s"], results, RULE).favoured
    return pick and pick.arm


def ranked(arms: dict[str, list[Row]]) -> list[str]:
    """By the pick's rule: those within the margin by cost for each success, and then the rest."""
    success = {arm: mean([row.success for row in rows]) for arm, rows in arms.items()}
    cost = {arm: mean([row.cost_usd for row in rows]) for arm, rows in arms.items()}
    scored = [arm for arm in arms if success[arm] > 0]
    bar = max(success[arm] for arm in scored) - RULE.margin - 1e-9
    good = sorted((a for a in scored if success[a] >= bar), key=lambda a: cost[a] / success[a])
    return good + sorted((a for a in scored if a not in good), key=lambda a: -success[a])


def halving(trials: Trials, arms: list[str], cases: int, budget: float) -> tuple[str, list[Row]]:
    """Successive halving (Karnin, Koren and Somekh, 2013), which keeps its earlier trials."""
    for_each_round = budget * len(arms) * cases / math.ceil(math.log2(len(arms)))
    paid, taken = {}, 0
    while len(arms) > 1:
        taken = min(cases, taken + int(for_each_round / len(arms)))
        paid |= (seen := {arm: trials(arm, taken) for arm in arms})
        arms = ranked(seen)[: math.ceil(len(arms) / 2)]
    return arms[0], [row for rows in paid.values() for row in rows]


def one_draw(data: Published, seed: int, number: int) -> dict[str, Outcome]:
    rng = np.random.default_rng([seed, number])
    arms, cases = some(rng, data.arms, SET_UPS), some(rng, data.cases, len(data.cases))
    everything = data.trials(arms, cases)
    full_pick, full_cost = picked(Results.of(everything)), dollars(everything)
    trials = data.in_order(cases)
    outcome = partial(_outcome, data, arms, full_pick, full_cost)
    winner = picked(seen := race(trials, arms, len(cases)))
    unseen = confirming_cases(Counter(row.arm for row in seen.rows), len(cases))
    confirming = data.trials([winner], cases[len(cases) - unseen :])
    found = {"The race": outcome(winner, seen.rows, confirming)}
    for budget in HALVING_BUDGETS:
        name = f"Successive halving, with {budget:.0%} of the trials"
        found[name] = outcome(*halving(trials, arms, len(cases), budget))
    return found


def _outcome(data, arms, full_pick, full_cost, winner, paid, confirming=()) -> Outcome:
    shares = dollars(paid) / full_cost, dollars(confirming) / full_cost
    return Outcome(winner is not None and winner == full_pick, data.is_right(winner, arms), *shares)


def main(folder: Path, draws: int, seed: int, only: str) -> int:
    is_missed = False
    for file in sorted(folder.glob(f"{only}.csv")):
        data = Published(file)
        found = [one_draw(data, seed, number) for number in range(draws)]
        figures = {name: Outcome(*np.transpose([own[name] for own in found])) for name in found[0]}
        columns = {
            "Same pick as the full run": {n: with_error(f.agrees) for n, f in figures.items()},
            "Right by the rule": {n: with_error(f.is_right) for n, f in figures.items()},
            "Share of its dollars": {n: with_error(f.dollars) for n, f in figures.items()},
        }
        own = Outcome(*np.mean(figures["The race"], axis=1))
        print(*table(f"{data.name}, {draws} draws", columns), sep="\n")
        print(f"Confirming the race's winner takes {own.confirming:.1%} more.\n", flush=True)
        is_missed |= own.agrees < LEAST_AGREEMENT or own.dollars > MOST_DOLLARS
    return int(is_missed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--draws", type=int, default=400, help="from each file")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="*", help="one file, by its name without .csv")
    sys.exit(main(**vars(parser.parse_args())))
