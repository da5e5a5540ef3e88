"""The command that makes a run again."""

import shlex

from twinrun.eval.settings import INHERITED, Settings, flag
from twinrun.store.records import Json


def bench_command(summary: Json, **changes: object) -> str:
    """With the live model. Settings at their default are left out."""
    given, defaults = summary["settings"] | changes, Settings().model_dump(mode="json")
    parts = ["twinrun", "bench", *given["scenarios"]]
    given["cases"] = summary["case_file"]
    for name in (*INHERITED[1:], "base_url", "cases", "concurrency", "replay", "out"):
        value = given.get(name)
        if value is None or value == defaults[name]:
            continue
        for item in value if isinstance(value, list) else [value]:
            text = str(item).removesuffix(".0") if isinstance(item, float) else str(item)
            parts += [flag(name)] if item is True else [flag(name), text]
    return shlex.join(parts)


def reproduce(summary: Json) -> dict[str, str]:
    """Each command by what it does."""
    if not summary["settings"]:
        margin = f"{summary['margins']['success'] * 100:g}"
        command = ["twinrun", "report", f"./{summary['file']}", "--margin", margin]
        return {"Beside the file": shlex.join(command)}
    margin_points = round(summary["margins"]["success"] * 100, 6)
    return {
        "From the recording, at no cost, in the run's folder": "twinrun bench --replay .",
        "With new replies from the model": bench_command(summary, margin=margin_points),
    }
