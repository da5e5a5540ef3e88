"""A summary's figures as text, worded once for the terminal, Markdown and HTML."""

from twinrun.eval.caveats import price_note
from twinrun.store.records import Json

Table = list[list[str]]
"""The first row is the header."""
NAMES = {
    "success": "Success",
    "turns": "Turns",
    "tokens": "Tokens",
    "cost_usd": "Cost",
    "seconds": "Seconds",
}
_BETTER = {
    "success": "succeeds more often",
    "turns": "takes fewer turns",
    "tokens": "uses fewer tokens",
    "cost_usd": "costs less",
}


def number(metric: str, value: float | None) -> str:
    if value is None:
        return "unknown"
    if metric == "cost_usd":
        decimals = max(2, 2 - int(f"{value:e}".partition("e")[2]))  # three significant digits
        return f"${value:,.{decimals}f}"
    return {"success": f"{value:.0%}", "tokens": f"{value:,.0f}"}.get(metric, f"{value:,.1f}")


def cost_note(summary: Json) -> str:
    return price_note(summary["settings"], summary["price"])


def brief(scenario: Json) -> Table:
    table = [["Arm", "Success", "Turns", "Tokens", "Cost", "Finished"]]
    for name, arm in scenario["arms"].items():
        values = [_figure(arm, metric) for metric in ("success", "turns", "tokens", "cost_usd")]
        ended = sum(arm["stop_reasons"].values())
        table.append([name, *values, f"{arm['stop_reasons'].get('finished', 0)}/{ended}"])
    return table


def figures(scenario: Json) -> Table:
    table = [["Arm", "Trials", *NAMES.values()]]
    for name, arm in scenario["arms"].items():
        cells = [
            _figure(arm, metric) + _interval(arm["metrics"][metric], metric) for metric in NAMES
        ]
        table.append([name, str(arm["trials"]), *cells])
    return table


def repeats_and_stops(scenario: Json) -> Table:
    table = [["Arm", "Same outcome", "Same answer", "All repeats succeed", "Stop reasons"]]
    for name, arm in scenario["arms"].items():
        all_repeats = list(arm["pass_hat_k"].values())[1:] or [None]
        shares = [arm["agreement"]["success"], arm["agreement"]["answer"], all_repeats[-1]]
        stops = ", ".join(f"{reason} {count}" for reason, count in arm["stop_reasons"].items())
        table.append([name, *("not measured" if s is None else f"{s:.0%}" for s in shares), stops])
    for title, key in (("False approvals", "false_approvals"), ("Human asked", "interventions")):
        counts = [arm[key] for arm in scenario["arms"].values()]
        if any(counts) or (key == "false_approvals" and 0 in counts):
            for row, cell in zip(table, [title, *counts], strict=True):
                row.append("unknown" if cell is None else str(cell))
    return table


def comparisons(scenario: Json) -> Table:
    pairs: dict[str, list[str]] = {}
    for c in scenario["comparisons"]:
        verdict = f"better: {c[c['verdict']]}" if c["verdict"] in ("a", "b") else c["verdict"]
        cell = f"{_contrast(c)}\n{'no verdict' if 'withheld' in c else verdict}"
        pairs.setdefault(f"{c['a']} against {c['b']}", []).append(cell)
    return [["Pair", *NAMES.values()], *([pair, *cells] for pair, cells in pairs.items())]


def findings(scenario: Json) -> list[str]:
    """One sentence for each pair of arms that the run tells apart, always with their success."""
    if not any(arm["metrics"]["success"]["value"] for arm in scenario["arms"].values()):
        return ["No arm solved a case, so this run favours none."]
    sentences = []
    for success in (c for c in scenario["comparisons"] if c["metric"] == "success"):
        pair = [
            c for c in scenario["comparisons"] if (c["a"], c["b"]) == (success["a"], success["b"])
        ]
        wins = [
            f"{success[side]} {_listed(won)} than {success[other]}"
            for side, other in ("ab", "ba")
            if (won := [_BETTER[c["metric"]] for c in pair if c["verdict"] == side])
        ]
        if wins:
            caution = {
                "undecided": "; which succeeds more often is undecided",
                "equivalent": "; their success is within 10 points",
            }
            sentences.append(f"{', but '.join(wins)}{caution.get(success['verdict'], '')}.")
    return sentences or ["This run shows no difference beyond chance. More cases may."]


def settings(summary: Json) -> Table:
    given = summary["settings"]
    shown = ("model", "seed", "repeats", "temperature", "max_reply_tokens", "max_turns")
    limits = ("max_tokens", "max_cost", "timeout", "concurrency")
    rows = [
        [name, "not set" if given[name] is None else str(given[name])] for name in shown + limits
    ]
    versions = ", ".join(f"{name} {version}" for name, version in summary["versions"].items())
    return [["Setting", "Value"], *rows, ["versions", versions]]


def _figure(arm: Json, metric: str) -> str:
    value = arm["metrics"][metric]["value"]
    estimated = arm["estimated"] and metric in ("tokens", "cost_usd") and value is not None
    return "~" * estimated + number(metric, value)


def _interval(estimate: Json, metric: str) -> str:
    if estimate["low"] is None:
        return ""
    return f"\n({number(metric, estimate['low'])} to {number(metric, estimate['high'])})"


def _contrast(comparison: Json) -> str:
    value, low, high = (comparison[name] for name in ("value", "low", "high"))
    if value is None:
        return "unknown"
    if comparison["metric"] == "success":
        return f"{value * 100:+.0f} points ({low * 100:+.0f} to {high * 100:+.0f})"
    return f"{value:.2f}x" + ("" if low is None else f" ({low:.2f} to {high:.2f})")


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
