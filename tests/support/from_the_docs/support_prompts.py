"""The words of `support`, which every program here shares."""

import tomllib

from twinrun.scenarios.builtin import WORKFLOWS

_ROLES = tomllib.loads((WORKFLOWS / "support" / "scenario.toml").read_text())["roles"]
DESK, REFUNDS, ORDERS = (role["prompt"] for role in _ROLES)
DESK_WITH_JSON = (
    f'{DESK}\n\nReply with JSON alone: {{"route": "refund" or "cancellation" or "address"}}'
)
DESK_WITH_HANDOFFS = f"{DESK}\n\nTo hand over, call a transfer tool."
TO_REFUNDS = "Hand over to refunds, for: refund."
TO_ORDERS = "Hand over to orders, for: cancellation, address."
DESK_WITH_SUBAGENTS = (
    f"{DESK}\n\nTo get work done, call a role's tool. A role sees only your request, so repeat the "
    "user's whole message in it, with every detail. Then reply with the outcome."
)
DESK_WITH_SKILLS = (
    f"{DESK}\n\nCall load_skill to get a skill's instructions and tools. Then do the work by "
    "calling those tools, and reply when it is done. Your skills:"
)
PURPOSES = {"refunds": "Handles refund.", "orders": "Handles cancellation, address."}
