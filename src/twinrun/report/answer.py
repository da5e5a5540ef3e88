"""What a scenario's verdicts come to, in plain sentences."""

from twinrun.analysis.advice import pairs_of
from twinrun.report import words
from twinrun.store.records import Json

MOST_PAIRS = 3
_HEADLINES = {
    "none_succeeds": "No arm solved a case, so none is recommended.",
    "nothing_scored": "No trial was scored, so nothing can be recommended.",
    "one_arm": "One arm, so there is nothing to compare.",
}


def headline(scenario: Json) -> str:
    advice = scenario["advice"]
    if advice["status"] == "decided":
        return f"Recommended: {words.listed(advice['recommended'], 'or')}."
    if advice["status"] != "undecided":
        return _HEADLINES[advice["status"]]
    if beaten := [arm for arm in scenario["arms"] if arm not in advice["unbeaten"]]:
        return f"No recommendation yet, but {words.listed(beaten)} can be ruled out."
    return "No recommendation yet: no arm is shown to be the best choice."


def sentences(scenario: Json, margins: Json) -> list[tuple[str, str]]:
    """The claims that matter most, each with the figures behind it."""
    advice = scenario["advice"]
    if advice["status"] == "one_arm":
        ((name, arm),) = scenario["arms"].items()
        rate = words.with_span("success", arm["metrics"]["success"])
        return [(f"{name} succeeds in {rate} of trials.", "")]
    if advice["status"] in _HEADLINES:
        return []
    pairs = list(zip(advice["pairs"], pairs_of(scenario["comparisons"]), strict=True))

    def relevance(pair: tuple[Json, object]) -> tuple[bool, int]:
        names = {pair[0]["a"], pair[0]["b"]}
        return names.isdisjoint(advice["recommended"]), sum(":" in name for name in names)

    chosen = sorted(pairs, key=relevance)[:MOST_PAIRS]
    return [describe(*pair, margins) for pair in chosen] + list(map(matched, scenario["matched"]))


def describe(judged: Json, pair: dict[str, Json], margins: Json) -> tuple[str, str]:
    flipped = judged["favours"] == judged["b"]
    first, second = (judged[side] for side in ("ba" if flipped else "ab"))
    success, price = pair["success"], pair.get(judged["basis"])
    cheaper = "is cheaper" if judged["basis"] == "cost_usd" else "uses fewer tokens"
    within = f"{margins['success'] * 100:g} points"
    claim = {
        "succeeds_more": f"{first} succeeds more often than {second}.",
        "cheaper_and_as_good": f"{first} {cheaper} than {second}, and no more than {within} worse.",
        "cheaper_not_shown_as_good": f"Against {second}, {first} {cheaper}, but not shown to be "
        "as good.",
        "equivalent": f"{first} and {second} are equivalent: within {within} of success"
        + (f" and {margins['ratio']:.0%} of {_spend(judged)}." if price else "."),
        "undecided": f"{first} against {second} is undecided.",
    }[judged["outcome"]]
    figures = [f"Success {words.contrast(success, flipped=flipped)}"]
    if price:
        figures.append(f"{_spend(judged)} {words.contrast(price, flipped=flipped)}")
    notes = [f"{', '.join(figures)}.", _what_next(judged["outcome"], success, price)]
    if judged.get("may_rest_on_cache"):
        notes.append("The saving may rest on discounts for cached input.")
    return claim, " ".join(filter(None, notes))


def matched(gap: Json) -> tuple[str, str]:
    figures = f"Tokens of {gap['a']} over {gap['b']}: {words.contrast(gap)}."
    share, start = gap["share_left"], f"With the {gap['matched']} matched,"
    if share is None:
        return f"{start} the arms compare as follows.", figures
    if share < 0:
        return f"{start} the gap in tokens between conversation and graph is reversed.", figures
    gap_left = f"about {share:.0%} of the gap in tokens between conversation and graph is left"
    return f"{start} {gap_left}.", figures


def _spend(judged: Json) -> str:
    return "cost" if judged["basis"] == "cost_usd" else "tokens"


def _what_next(outcome: str, success: Json, price: Json | None) -> str:
    if outcome not in ("cheaper_not_shown_as_good", "undecided"):
        return ""
    if withheld := success.get("withheld") or (price or {}).get("withheld"):
        return f"A verdict is withheld: {withheld}."
    if outcome == "cheaper_not_shown_as_good" and success["cheaper_is_no_worse"]:
        return "It is not cheaper for each success."
    # Either a gap in success settles it, or a gap in price together with success that is no worse.
    for_price = 0 if not price or price["verdict"] != "undecided" else price.get("more_cases")
    for_no_worse = success.get("more_cases_for_no_worse", 0) if price else None
    ways = [success.get("more_cases")]
    if for_price is not None and for_no_worse is not None:
        ways.append(max(for_price, for_no_worse))
    more = min(filter(None, ways), default=None)
    return f"If that holds, about {words.counted(more, 'more case')} decide it." if more else ""
