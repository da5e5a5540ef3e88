"""The arms, their options, and where their code is. Imports none of it."""

from dataclasses import dataclass

from twinrun.errors import TwinrunError

PACKAGES = {"conversation": "conversational", "graph": "graph", "single": "single"}
OPTIONS: dict[str, dict[str, tuple[str, ...]]] = {"conversation": {"stop": ("sturdy", "check")}}
"""The first choice of each option is its default."""


@dataclass(frozen=True)
class Arm:
    label: str
    name: str
    options: dict[str, str]

    def module(self, shape: str) -> str:
        return f"twinrun.{PACKAGES[self.name]}.{shape}"


def parse_arm(text: str) -> Arm:
    """Reads NAME[:key=value,...]. Equal set-ups get the same label."""
    name, _, listed = (part.strip() for part in text.partition(":"))
    if name not in PACKAGES:
        raise TwinrunError(f"There is no arm {name!r}. Choose from: {', '.join(PACKAGES)}.")
    valid = OPTIONS.get(name, {})
    given: dict[str, str] = {}
    for option in filter(str.strip, listed.split(",")):
        key, _, value = (part.strip() for part in option.partition("="))
        if value not in valid.get(key, ()):
            choices = ", ".join(f"{k}={'|'.join(values)}" for k, values in valid.items())
            cure = f"Its options: {choices}." if valid else "It takes no options."
            raise TwinrunError(f"The arm {name} has no option {option.strip()!r}. {cure}")
        if given.setdefault(key, value) != value:
            raise TwinrunError(f"--arm {text} sets {key} twice. Give one --arm for each value.")
    defaults = {key: values[0] for key, values in valid.items()}
    changed = ",".join(f"{k}={v}" for k, v in sorted(given.items()) if v != defaults[k])
    return Arm(f"{name}:{changed}" if changed else name, name, defaults | given)
