import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from twinrun.store.records import Json

# Okabe and Ito's colours, which stay apart under colour blindness.
ARM_COLOURS = {"conversation": "#E69F00", "graph": "#0072B2", "single": "#009E73"}
OTHER_COLOURS = ["#CC79A7", "#56B4E9", "#D55E00", "#F0E442"]
PANELS = {
    "success": "Success",
    "turns": "Turns per trial",
    "tokens": "Tokens per trial",
    "cost_usd": "Dollars per 1,000 trials",
}
STOP_STYLES = [
    ("#dddddd", ""),
    ("#555555", ""),
    ("#ffffff", "////"),
    ("#ffffff", "...."),
    ("#999999", ""),
]


def draw(scenario: Json) -> bytes:
    """One scenario's figures by arm, with 95% intervals, as a PNG."""
    arms = scenario["arms"]
    figure = Figure(figsize=(11, 2.2 + 0.65 * len(arms)), dpi=130, layout="constrained")
    grid = figure.subplots(2, 3, sharey=True, gridspec_kw={"hspace": 0.12, "wspace": 0.06})
    *panels, agreement, stops = grid.flat
    others = [name for name in arms if name not in ARM_COLOURS]
    colours = [
        ARM_COLOURS.get(name) or OTHER_COLOURS[others.index(name) % len(OTHER_COLOURS)]
        for name in arms
    ]
    for axes, (metric, title) in zip(panels, PANELS.items(), strict=True):
        estimates = [arm["metrics"][metric] for arm in arms.values()]
        _bars(axes, title, estimates, colours, scale=1000 if metric == "cost_usd" else 1)
    shares = [{"value": arm["agreement"]["answer"]} for arm in arms.values()]
    _bars(agreement, "Repeats with the same answer", shares, colours, missing="not measured")
    _stop_reasons(stops, arms)
    for axes in (panels[0], agreement):
        axes.set_xlim(0, 1)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(axis="y", length=0)
    panels[0].set_yticks(range(len(arms)), list(arms), parse_math=False)
    panels[0].set_ylim(len(arms) - 0.5, -0.5)
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()


def _bars(
    axes: Axes,
    title: str,
    estimates: list[Json],
    colours: list[str],
    scale: float = 1,
    missing: str = "unknown",
) -> None:
    axes.set_title(title, loc="left", fontsize=11)
    for place, (estimate, colour) in enumerate(zip(estimates, colours, strict=True)):
        if estimate["value"] is None:
            axes.text(0.02, place, missing, va="center", transform=axes.get_yaxis_transform())
            continue
        axes.barh(place, estimate["value"] * scale, height=0.65, color=colour)
        if estimate.get("low") is not None:
            ends = [estimate["low"] * scale, estimate["high"] * scale]
            axes.plot(ends, [place, place], color="#222222", marker="|", linewidth=1.2)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5))


def _stop_reasons(axes: Axes, arms: Json) -> None:
    axes.set_title("Trials by stop reason", loc="left", fontsize=11)
    seen = {reason for arm in arms.values() for reason in arm["stop_reasons"]}
    left = [0] * len(arms)
    for n, reason in enumerate(["finished", *sorted(seen - {"finished"})]):
        counts = [arm["stop_reasons"].get(reason, 0) for arm in arms.values()]
        colour, hatch = STOP_STYLES[n % len(STOP_STYLES)]
        hatch += "xx" * (n // len(STOP_STYLES))
        style = {"color": colour, "hatch": hatch, "edgecolor": "#555555", "linewidth": 0.5}
        axes.barh(range(len(arms)), counts, 0.65, left, label=reason, **style)  # type: ignore[arg-type]
        left = [sum(pair) for pair in zip(left, counts, strict=True)]
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3, frameon=False, fontsize=9)
