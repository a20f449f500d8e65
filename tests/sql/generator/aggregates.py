"""Calls of aggregates and of window functions, whose results do not depend on the rows' order."""

from collections.abc import Sequence
from dataclasses import replace

from generator.expressions import Scope, any_kind, expression, fill, pick_form
from generator.forms import Form
from generator.tree import Expression, Fragment, Precision
from generator.values import Kind
from generator.words import WORDS

_COUNTS = [Form("count(*)"), Form("count({distinct}{same})")]
_EXTREME = Form("{extreme}({same})", 4, Precision.VARYING)
_AGGREGATES = {
    Kind.BOOLEAN: [Form("bool_and({boolean})"), Form("bool_or({boolean})")],
    Kind.LONG: [Form("sum({distinct}{integer})", 4), _EXTREME],
    Kind.DECIMAL: [
        Form("sum({distinct}{decimal})", 4),
        Form("sum({distinct}cast({whole} as bigint))", 2),
        Form("avg({distinct}{undivided})", 4, Precision.QUOTIENT),
        _EXTREME,
    ],
    Kind.TEXT: [
        Form("string_agg({distinct}cast({text} as text), ',' order by cast({1} as text))", 2),
        Form("string_agg({text}, {characters} order by {same}{direction}, {0} || '')", 2),
        _EXTREME,
    ],
}

# Nothing may be computed from these. Floats are summed without their signs, since where large ones
# cancel, the order of the rows decides the result.
FINAL_AGGREGATES = [
    Form("sum(abs({floating}))", 2, Precision.DOUBLE),
    Form("avg(abs({floating}))", 2, Precision.DOUBLE),
    Form("{spread}({exact} % 1000)", 3, Precision.DOUBLE),
    Form("percentile_cont({fraction}) within group (order by abs({exact}))", 2, Precision.DOUBLE),
    Form("avg(abs({undivided}) / 3.0)", 1, Precision.NESTED_QUOTIENT),
    Form("(sum({undivided}) / nullif(avg({undivided}), 0))", 1, Precision.NESTED_QUOTIENT),
    Form("array_agg({distinct}({whole} + 0) order by ({1} + 0){direction})"),
    Form("array_agg({text} || '' order by {0} || ''{direction})"),
    Form("array_agg({date} order by {0})", 0.5),
    Form("{extreme}({timestamp} - {timestamp})", 0.5),
    Form("sum({timestamp} - {timestamp})", 0.5),
]

_RANKS = [Form("rank()"), Form("dense_rank()")]
_SHARES = [Form("percent_rank()"), Form("cume_dist()")]
_NUMBERINGS = [Form("row_number()", 3), Form("ntile({nth})")]
_NEIGHBOURS = [
    Form("lag({same})"),
    Form("lead({same})"),
    Form("lag({same}, {nth})"),
    Form("lead({same}, {nth}, {same})", 1, Precision.VARYING),
]
_FRAME_VALUES = [
    Form("first_value({same})"),
    Form("last_value({same})"),
    Form("nth_value({same}, {nth})"),
]
_FRAMES = [
    "unbounded preceding and current row",
    "unbounded preceding and unbounded following",
    "current row and unbounded following",
    "1 preceding and current row",
    "1 preceding and 1 following",
    "2 preceding and 1 preceding",
    "1 following and 2 following",
]


def aggregate(scope: Scope, kind: Kind) -> Expression:
    """An aggregate of the scope's rows."""
    if kind is Kind.LONG and scope.random.random() < 0.6:
        call = fill(scope, scope.random.choice(_COUNTS), kind, depth=2, same=any_kind(scope))
    else:
        form = pick_form(scope.random, _AGGREGATES.get(kind, [_EXTREME]))
        call = fill(scope, form, kind, depth=2)
    if scope.random.random() < 0.15:
        return _followed_by(call, "filter (where {})", expression(scope, Kind.BOOLEAN, 1))
    return call


def any_aggregate(scope: Scope) -> Expression:
    common = [Kind.LONG, Kind.LONG, Kind.DECIMAL, Kind.DECIMAL]
    return aggregate(scope, scope.random.choice([*common, any_kind(scope), any_kind(scope)]))


def window_call(scope: Scope, unique_key: Sequence[str]) -> Expression:
    """`unique_key` tells the rows apart. Without one, rows that tie get the same result."""
    random = scope.random
    if unique_key and random.random() < 0.6:
        return _call_in_total_order(scope, unique_key)
    if random.random() < 0.3:
        forms, kind = random.choice([(_RANKS, Kind.LONG), (_SHARES, Kind.DOUBLE)])
        return _over(scope, fill(scope, random.choice(forms), kind, 0), _sort_key(scope), "")

    call = _window_aggregate(scope)
    numbers = scope.leaves_of([Kind.INTEGER, Kind.LONG, Kind.DECIMAL])
    times = scope.leaves_of([Kind.DATE, Kind.TIMESTAMP])
    frame = random.choice(_FRAMES)
    match random.choice(["whole", "running", "groups", "numbers", "times"]):
        case "running":
            return _over(scope, call, _sort_key(scope), "")
        case "groups":
            return _over(scope, call, _sort_key(scope), f" groups between {frame}")
        case "numbers" if numbers:
            key = _directed(scope, random.choice(numbers))
            return _over(scope, call, key, f" range between {frame}")
        case "times" if times:
            frame = frame.replace("1", "interval '1 day'").replace("2", "interval '1 month'")
            key = _directed(scope, random.choice(times))
            return _over(scope, call, key, f" range between {frame}")
    return _over(scope, call, None, "")


def _call_in_total_order(scope: Scope, unique_key: Sequence[str]) -> Expression:
    random = scope.random
    order = Fragment(", ".join(["{0}", *unique_key]), (_sort_key(scope),))
    frame = random.choice(["", *(f" rows between {frame}" for frame in _FRAMES)])
    match random.choice(["numbering", "neighbour", "value", "aggregate"]):
        case "numbering":
            return _over(
                scope, fill(scope, pick_form(random, _NUMBERINGS), Kind.LONG, 0), order, ""
            )
        case "neighbour":
            call = _of_a_leaf(scope, random.choice(_NEIGHBOURS))
            return _over(scope, call, order, "")
        case "value":
            call = _of_a_leaf(scope, random.choice(_FRAME_VALUES))
            return _over(scope, call, order, frame)
    return _over(scope, _window_aggregate(scope), order, frame)


def _of_a_leaf(scope: Scope, form: Form) -> Expression:
    """Makes the first argument a leaf, since these functions take no literal without a type."""
    leaf = scope.random.choice(scope.leaves)
    call = fill(scope, form, leaf.kind, depth=1)
    return replace(call, parts=(leaf, *call.parts[1:]))


def _window_aggregate(scope: Scope) -> Expression:
    """An aggregate without DISTINCT or ORDER BY, which a window cannot have."""
    # Nor can its FILTER name another aggregate.
    is_after_grouping = any("(" in leaf.template for leaf in scope.leaves)
    while True:
        call = any_aggregate(scope)
        text = call.sql()
        if is_after_grouping and " filter " in text:
            continue
        if "(distinct " not in text and "order by" not in text:
            return call


def _sort_key(scope: Scope) -> Fragment:
    return _directed(scope, scope.random.choice(scope.leaves))


def _directed(scope: Scope, key: Expression) -> Fragment:
    return Fragment("{0}" + scope.random.choice(WORDS["direction"]), (key,))


def _over(scope: Scope, call: Expression, order: Fragment | None, frame: str) -> Expression:
    clauses = []
    if scope.random.random() < 0.6:
        clauses.append(Fragment("partition by {0}", (scope.random.choice(scope.leaves),)))
    if order:
        clauses.append(Fragment("order by {0}" + frame, (order,)))
    window = Fragment(" ".join("{}" for _ in clauses), tuple(clauses))
    return _followed_by(call, "over ({})", window)


def _followed_by(call: Expression, clause: str, part: Fragment) -> Expression:
    """Adds to the call's own template, so that shrinking cannot part the two."""
    numbered = clause.replace("{}", f"{{{len(call.parts)}}}")
    return replace(call, template=f"{call.template} {numbered}", parts=(*call.parts, part))
