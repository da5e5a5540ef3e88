"""Turns pydantic's first complaint about a user's settings into a message with the cure."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from twinrun.errors import TwinrunError

ModelT = TypeVar("ModelT", bound=BaseModel)
Keys = Sequence[str | int]


def checked(model: type[ModelT], values: Mapping[str, Any], named: Callable[[Keys], str]) -> ModelT:
    """`named` words the place of a value, as a flag or as a file and a key."""
    try:
        return model.model_validate(values)
    except ValidationError as errors:
        error = min(errors.errors(), key=lambda found: found["type"] != "extra_forbidden")
    keys, cause = error["loc"], error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        known = ", ".join(_table_at(model, keys[:-1]).model_fields)
        raise TwinrunError(f"{named(keys)} is not a setting. Choose from: {known}.")
    if error["type"] == "missing":
        raise TwinrunError(f"{named(keys)} is missing. Add it.")
    if isinstance(error["input"], dict):
        raise TwinrunError(f"{named(keys)}: {cause}.")
    raise TwinrunError(f"{named(keys)} cannot be {error['input']!r}. {cause}.")


def dotted(keys: Keys) -> str:
    return ".".join(key for key in keys if isinstance(key, str))


def _table_at(model: Any, keys: Keys) -> Any:
    for name in (key for key in keys if isinstance(key, str)):
        kind = model.model_fields[name].annotation
        model = (get_args(kind) or [kind])[0]
    return model
