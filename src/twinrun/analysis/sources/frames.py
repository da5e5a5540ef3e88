"""A run's trials and calls as pandas DataFrames."""

from operator import attrgetter
from typing import TYPE_CHECKING

from twinrun.analysis.rows import FIRST_COLUMNS, LATER_COLUMNS, Row, part_names
from twinrun.analysis.trials.exchanges import read_exchanges
from twinrun.analysis.trials.record import ONE_AGENT
from twinrun.arms.options import WORKFLOW
from twinrun.core.score import PART
from twinrun.core.trial import Label, TrialId
from twinrun.store import Store

if TYPE_CHECKING:
    import pandas as pd

CALL_COLUMNS = [
    *TrialId._fields,
    *("turn", "role", "model", "result", "input_tokens", "cached_tokens", "output_tokens"),
    *("reasoning_tokens", "cost_usd", "started", "seconds", "replayed", "truncated", "messages"),
    *("reply", "error"),
]


def trials(rows: list[Row]) -> "pd.DataFrame":
    import pandas as pd

    columns = [*FIRST_COLUMNS, "answer", "detail", *LATER_COLUMNS]
    table = pd.DataFrame(map(attrgetter(*columns), rows), columns=columns)
    for name in part_names(rows):
        table[PART + name] = pd.Series([row.score_parts.get(name) for row in rows], dtype="float64")
    flags = dict.fromkeys(
        ("success", "false_approval", "unreadable", "gave_up", "harmful"), "Int64"
    )
    return table.astype(flags | {"cost_usd": "float64", "score": "float64"})


def calls(store: Store) -> "pd.DataFrame":
    import pandas as pd

    rows = [
        (
            *(*trial, e.turn if e.is_turn else None, e.role, e.request.get("model"), call.result),
            *(usage.input, usage.cached, usage.output, usage.reasoning, call.cost, call.started),
            *(call.seconds, call.replayed, e.truncated, e.request["messages"]),
            *(e.reply.text, call.error),
        )
        for trial in sorted(store.outcomes())
        for e in read_exchanges(store, trial)
        for call, usage in [(e.call, e.call.usage)]
    ]
    table = pd.DataFrame(rows, columns=CALL_COLUMNS).astype(
        {"turn": "Int64", "cost_usd": "float64"}
    )
    if (manifest := store.manifest()).imports:
        return _as_logged(table, store)
    # As in a transcript, the one agent of a workflow does not bear its last role's name.
    workflows = [name for name, shape in manifest.shapes.items() if shape == WORKFLOW]
    singles = [arm for arm in manifest.settings.arms if Label.parse(arm).name == "single"]
    if "single" not in manifest.own_arms:
        table.loc[table["scenario"].isin(workflows) & table["arm"].isin(singles), "role"] = (
            ONE_AGENT
        )
    return table


def _as_logged(table: "pd.DataFrame", store: Store) -> "pd.DataFrame":
    """Without the figures that an imported log did not give."""
    trials = table[list(TrialId._fields)].itertuples(index=False)
    logged = [store.logged(TrialId(*trial)) for trial in trials]
    counted = table["input_tokens"] + table["output_tokens"] > 0
    for name in ("input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens"):
        table[name] = table[name].astype("Int64").where(counted)
        table.loc[[getattr(own, name) is None for own in logged], name] = None
    table.loc[[not (own and own.has_times) for own in logged], ["started", "seconds"]] = None
    return table
