"""Makes a trial of a tree of spans. Each call counts once, and the log's totals check their sum."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from math import isclose
from typing import Literal

from twinrun.core.chat import Message
from twinrun.core.errors import TwinrunError
from twinrun.importing.logged import (
    Entry,
    LoggedCall,
    LoggedTrial,
    Tokens,
    last_words,
    task_in,
    total,
)

Kind = Literal["call", "tool", "agent", "scorer", "setup", "other"]
MOST_OF_THE_TIME = 0.8
"""Two spans of one call share at least this much of the longer one's time."""
SAME_MOMENT = 10_000_000
"""In nanoseconds."""
NEIGHBOURS = 50
"""How many of the calls that began just before a call may be that same call."""
MOST_AT_ONCE = 1000
"""The same, among the calls of all traces."""


@dataclass(frozen=True, kw_only=True)
class Span:
    entry: Entry
    trace: str = ""
    id: str
    parent: str = ""
    kind: Kind = "other"
    work: LoggedCall
    """What it says of itself. Only that of a call is a call to a model."""
    name: str = ""
    instrumentor: str = ""
    sources: Sequence[object] = ()


@dataclass(eq=False)
class _Node:
    span: Span
    above: "_Node | None" = None
    role: str = ""
    is_scoring: bool = False
    owner: "_Node | None" = None
    """The nearest tool or agent above it."""
    around: "_Node | None" = None
    """The call that it is inside, with no tool or agent between them."""
    inner_calls: list["_Call"] = field(default_factory=list)


@dataclass
class _Call:
    """One call, and the spans that logged it. The one nearest the provider is first."""

    work: LoggedCall
    layers: list[_Node]

    def add_outer(self, outer: "_Call") -> None:
        """Takes what it lacks from another layer, but no cost that is of other tokens."""
        own, other = self.work, outer.work
        if own.tokens and other.tokens and own.tokens.sum != other.tokens.sum:
            other = replace(other, tokens=own.tokens, cost=None)
        lacking = ("sent", "reply", "cost", "model", "role", "truncated", "response_id")
        filled = {name: getattr(other, name) for name in lacking if not getattr(own, name)}
        if other.reply and other.reply.tool_calls and not (own.reply and own.reply.tool_calls):
            filled["reply"] = other.reply  # some layers keep only a reply's words
        tokens = own.tokens or other.tokens or own.tokens
        tokens = replace(
            tokens,
            cached=tokens.cached or other.tokens.cached or tokens.cached,
            reasoning=tokens.reasoning or other.tokens.reasoning or tokens.reasoning,
        )
        self.work = replace(own, tokens=tokens, **filled)
        self.layers += outer.layers


def by_trace(spans: Iterable[Span]) -> list[list[Span]]:
    """Keeps the fuller of two exports of a span, and no trace that only sets an agent up."""
    by_id: dict[str, dict[str, Span]] = defaultdict(dict)
    for span in spans:
        other = by_id[span.trace].setdefault(span.id, span)
        if other is not span and _fullness(span) >= _fullness(other):
            by_id[span.trace][span.id] = span
    traces = {name: list(own.values()) for name, own in by_id.items()}
    _join_stray_calls(traces)
    return [trace for trace in traces.values() if not _only_sets_up(trace)]


def _fullness(span: Span) -> tuple[int, int, Decimal, int]:
    """What only grows from one export to the next, as the span ends and is priced and scored."""
    work = span.work
    return work.end or 0, work.tokens.sum, work.cost or Decimal(0), _values_in(list(span.sources))


def _values_in(value: object) -> int:
    if isinstance(value, dict | list):
        return sum(map(_values_in, value.values() if isinstance(value, dict) else value))
    return value not in (None, "")


def _join_stray_calls(traces: dict[str, list[Span]]) -> None:
    """Moves a call that is a trace by itself below its twin in another trace.

    OpenInference's LangChain instrumentor does not make its spans current. So unless the program
    has a span of its own, the client's instrumentor begins a new trace for each call.
    """
    calls = [span for trace in traces.values() for span in trace if span.kind == "call"]
    calls.sort(key=lambda span: (span.work.start or 0, -(span.work.end or 0)))
    starts, taken = [span.work.start or 0 for span in calls], set()
    for call, start in zip(calls, starts, strict=True):
        is_first = call.parent in ("", f"trace {call.trace}")  # Langfuse has a root above any span
        if not is_first or any(s.kind != "other" and s is not call for s in traces[call.trace]):
            continue
        logger, last = (call.instrumentor, call.name), bisect_right(starts, start)
        slack = ((call.work.end or 0) - start) * (1 / MOST_OF_THE_TIME - 1)
        first = max(bisect_left(starts, start - int(slack)), last - MOST_AT_ONCE)
        for twin in calls[first:last]:
            if (twin.instrumentor, twin.name) == logger or twin.trace not in traces:
                continue
            pair = (_Call(span.work, [_Node(span)]) for span in (twin, call))
            if (twin.trace, twin.id, logger) not in taken and _are_twins(*pair):
                taken.add((twin.trace, twin.id, logger))
                traces[twin.trace].append(replace(call, parent=twin.id))
                del traces[call.trace]
                break


def _only_sets_up(trace: list[Span]) -> bool:
    others = [span.work for span in trace if span.kind == "other"]
    has_worked = any(work.reply or work.tokens or work.cost for work in others)
    return {span.kind for span in trace} - {"other"} == {"setup"} and not has_worked


def trial_of(spans: Sequence[Span]) -> LoggedTrial:
    """The trial that the spans of one trace make, without the work of its scorers."""
    nodes = _outermost_first(spans)
    working = [node.span for node in nodes if not node.is_scoring] or [nodes[0].span]
    root, calls = working[0], _each_call_once(nodes, {span.id: n for n, span in enumerate(spans)})
    turns = [call.work for call in calls if call.work.is_turn]
    tools = [span.work for span in working if span.kind == "tool"]
    asked = total(len(turn.reply.tool_calls) if turn.reply else None for turn in turns)
    said = [span.work.reply for span in working if span.kind != "tool"]
    counted, of_tokens = _parts(nodes, calls, lambda work: work.tokens.sum, "tokens")
    priced, of_cost = _parts(nodes, calls, lambda work: work.cost or 0, "dollars")
    tokens = Tokens.total(work.tokens for work in counted)
    of_a_span = tokens.disagreement
    if not tokens:
        of_a_span = next(filter(None, (span.work.tokens.disagreement for span in working)), "")
    return LoggedTrial(
        file=root.entry.file,
        place=f"trace {root.trace}",
        identity=root.trace,
        joined=sorted({span.trace for span in spans} - {root.trace}),
        sources=[source for node in nodes for source in node.span.sources],
        calls=[call.work for call in calls],
        task=task_in(root.work.sent) or task_in(m for call in turns for m in call.sent),
        answer=last_words([root.work.reply])
        or last_words([turn.reply for turn in turns] or said[::-1]),
        tokens=tokens,
        cost=total(work.cost for work in priced),
        seconds=_seconds([span.work for span in working]),
        stop_reason="crash" if root.work.error else None,
        detail=root.work.error,
        tool_calls=len(tools) or asked,
        tool_errors=sum(1 for tool in tools if tool.error) if tools or asked == 0 else None,
        disagreements=list(filter(None, [of_a_span, of_tokens, of_cost])),
    )


def _outermost_first(spans: Sequence[Span]) -> list[_Node]:
    """A span whose parent was not exported is still part of the trace's one root."""
    ids, children = {span.id for span in spans}, defaultdict(list)
    roots = [span for span in spans if not span.parent]
    root = roots[0] if len(roots) == 1 and roots[0].kind in ("agent", "other") else None
    for span in sorted(spans, key=lambda span: span.work.start or 0):
        fallback = root.id if root and span.parent else None
        children[span.parent if span.parent and span.parent in ids else fallback].append(span)
    nodes = [_Node(span, None, span.work.role, span.kind == "scorer") for span in children[None]]
    for node in nodes:  # it grows as each one's children are found
        nodes += [_child_node(node, child) for child in children[node.span.id]]
    if len(nodes) < len(spans):
        raise TwinrunError(
            f"{spans[0].entry.file}, trace {spans[0].trace}: a span is its own ancestor. "
            "Export the log again."
        )
    return nodes


def _child_node(above: _Node, span: Span) -> _Node:
    is_scoring = above.is_scoring or span.kind == "scorer"
    node = _Node(span, above, span.work.role or above.role, is_scoring, owner=above)
    if above.span.kind not in ("tool", "agent"):
        node.owner, node.around = above.owner, above if above.span.kind == "call" else above.around
    # A streamed call that is left as the current span becomes the parent of the next.
    if node.around and _seconds([outer := node.around.span.work]):
        node.around = None if (span.work.start or 0) >= (outer.end or 0) else node.around
    return node


def _each_call_once(nodes: list[_Node], places: dict[str, int]) -> list[_Call]:
    """Joins the spans of one call, whether one is inside the other or they are side by side."""

    def by_start(call: _Call) -> tuple[int, int]:
        return call.work.start or 0, places[call.layers[0].span.id]  # or else as in the file

    outermost: list[_Call] = []
    for node in reversed(nodes):
        if node.span.kind == "call" and not node.is_scoring:
            own = _Call(replace(node.span.work, role=node.role), [node])
            found = _with_inner(own, _without_twins(sorted(node.inner_calls, key=by_start)))
            (node.around.inner_calls if node.around else outermost).extend(found)
    return _without_twins(sorted(outermost, key=by_start))


def _with_inner(outer: _Call, inner: list[_Call]) -> list[_Call]:
    """The calls that a span and those inside it stand for."""
    own = outer.work
    answered = [c for c in inner if not c.work.error and c.work.is_embedding == own.is_embedding]
    if not answered:
        return inner if inner and own.error else [outer, *inner]
    if not _only_wraps(own, [call.work for call in answered]):
        return [outer, *inner]
    if len(answered) == 1:
        answered[0].add_outer(outer)
    return inner


def _only_wraps(outer: LoggedCall, inner: list[LoggedCall]) -> bool:
    """Whether a span made no call of its own. Its counts alone cannot show that it did."""
    counts = [call.tokens for call in inner]
    if not (outer.tokens and all(counts)):
        return True
    return (
        any(
            outer.tokens.input == other.input or outer.tokens.output == other.output
            for other in (*counts, Tokens.total(counts))
        )
        or any(_has_same_texts(outer, call) for call in inner)
        or (_seconds(inner) or 0) >= MOST_OF_THE_TIME * (_seconds([outer]) or float("inf"))
    )


def _without_twins(calls: list[_Call]) -> list[_Call]:
    """Joins the calls that were logged side by side. The shorter twin is nearer the provider."""
    kept: list[_Call] = []
    for call in calls:
        twin = next((c for c in reversed(kept[-NEIGHBOURS:]) if _are_twins(c, call)), None)
        if twin is None:
            kept.append(call)
        elif (_seconds([call.work]) or 0) <= (_seconds([twin.work]) or 0):
            call.add_outer(twin)
            twin.work, twin.layers = call.work, call.layers
        else:
            twin.add_outer(call)
    return kept


def _are_twins(first: _Call, second: _Call) -> bool:
    """Whether two instrumentors logged one call. One that logs the same twice saw two calls."""
    a, b = first.work, second.work
    if not (a.start and a.end and b.start and b.end and a.end > b.start):
        return False
    if min(a.end, b.end) - b.start < MOST_OF_THE_TIME * max(a.end - a.start, b.end - b.start):
        return False
    pairs = [(x.span, y.span) for x in first.layers for y in second.layers]
    owners = {first.layers[-1].owner, second.layers[-1].owner}
    is_of_a_tool = len(owners) > 1 and any(node and node.span.kind == "tool" for node in owners)
    is_apart = not is_of_a_tool and all(x.parent != y.parent for x, y in pairs)
    is_at_once = max(b.start - a.start, abs(b.end - a.end)) <= SAME_MOMENT
    has_two_loggers = all(
        x.instrumentor != y.instrumentor or (x.name != y.name and is_apart and is_at_once)
        for x, y in pairs
    )
    has_same_tokens = bool(a.tokens) and a.tokens.sum == b.tokens.sum
    if a.response_id and b.response_id:
        return a.response_id == b.response_id and (
            has_two_loggers or (is_apart and has_same_tokens)
        )
    if not has_two_loggers or bool(a.error) != bool(b.error):
        return False
    if a.reply and b.reply and _are_other_replies(a.reply, b.reply):
        return False
    is_same_model = a.model in b.model or b.model in a.model  # one may add a date or a provider
    return is_same_model and (has_same_tokens or _has_same_texts(a, b) or bool(a.error))


def _are_other_replies(a: Message, b: Message) -> bool:
    """Some layers keep only a reply's words, and each spells a tool's arguments in its own way."""
    tools = [{call.name for call in reply.tool_calls if call.name} for reply in (a, b)]
    return a.content.strip() != b.content.strip() or (all(tools) and tools[0].isdisjoint(tools[1]))


def _has_same_texts(a: LoggedCall, b: LoggedCall) -> bool:
    """Whether they have the same request, or the same reply."""
    if a.sent and [m.text for m in a.sent] == [m.text for m in b.sent]:
        return True
    return bool(a.reply and b.reply and a.reply.text and a.reply.text == b.reply.text)


def _parts(
    nodes: list[_Node], calls: list[_Call], amount: Callable[[LoggedCall], int | Decimal], unit: str
) -> tuple[list[LoggedCall], str]:
    """What adds up to the trial's tokens or cost, or else how the log contradicts itself.

    The parts are its calls. A span's total checks the calls below it, or stands for them if some
    have no figure.
    """
    billed = [call for call in calls if call.work.is_turn or call.work.tokens]
    layers = {node for call in calls for node in call.layers}
    total_over: dict[_Node, _Node] = {}
    spans_below: dict[_Node, list[_Node]] = {}
    for node in nodes:
        if node.above in total_over:
            total_over[node] = total_over[node.above]
            spans_below[total_over[node]].append(node)
        elif amount(node.span.work) and not (node in layers or node.is_scoring or node.around):
            total_over[node], spans_below[node] = node, []
    calls_below = defaultdict(list)
    for call in billed:
        over = next((total_over[node] for node in call.layers if node in total_over), None)
        calls_below[over].append(call)

    parts = [call.work for call in calls_below[None]]
    for top, below in spans_below.items():
        own, stated = [call.work for call in calls_below[top]], amount(top.span.work)
        found = sum(map(amount, own))
        logged = sum(amount(n.span.work) for n in below if n.span.kind == "call" or n.is_scoring)
        is_explained = any(
            isclose(stated, sum(map(amount, works)), abs_tol=1e-5)
            for works in _ways_to_total(top, below, calls_below[top])
        )
        has_gaps = found < stated and not (own and all(map(amount, own)))
        if not own and any(amount(c.work) and _may_cover(top.span, c.work) for c in billed):
            continue
        if has_gaps and logged == found and not (found and is_explained):
            parts.append(top.span.work)
        elif is_explained or has_gaps or top.span.kind == "call":
            parts += own
        else:
            return [], (
                f"It states {stated:,} {unit}, but its calls add up to {found:,}, so the figure "
                "is unknown."
            )
    return parts, ""


def _ways_to_total(top: _Node, below: list[_Node], calls: list[_Call]) -> list[list[LoggedCall]]:
    """A total may leave out sub-agents, be of another layer, or add every layer and the scorers."""
    parents = {node.above for node in below}
    of_calls = [node for node in below if node.span.kind == "call"]
    outermost = [node for node in of_calls if not node.around]
    choices = [below, of_calls, outermost, [node for node in below if node not in parents]]
    choices.append([call.layers[-1] for call in calls])
    return [
        [call.work for call in calls],
        [call.work for call in calls if call.layers[-1].owner in (top, top.owner)],
        *([node.span.work for node in chosen] for chosen in choices),
    ]


def _may_cover(span: Span, call: LoggedCall) -> bool:
    """Whether a total with no call below it may be of this call, and not of an agent's own work."""
    start, end = span.work.start, span.work.end
    if span.kind != "agent" or not (start and end and call.start):
        return True
    return start <= call.start < end


def _seconds(works: list[LoggedCall]) -> float | None:
    starts = [work.start for work in works if work.start is not None]
    ends = [work.end for work in works if work.end is not None]
    if not (starts and ends) or max(ends) <= min(starts):
        return None
    return (max(ends) - min(starts)) / 1e9
