"""What follows FROM: tables, derived tables, VALUES, series and joins."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random

from generator.expressions import SORTABLE_KINDS, Scope, expression, fill, literal, peer_kind
from generator.forms import Form
from generator.tables import SCHEMA, Table
from generator.tree import Expression, Fragment, Precision, Query, Source
from generator.values import Kind
from generator.words import WORDS

JOINS = ["join", "join", "left join", "left join", "right join", "full join"]
_SERIES = [
    (Kind.INTEGER, Form("generate_series(1, {count})")),
    (Kind.INTEGER, Form("generate_series({count}, {count}, {divisor})")),
    (Kind.TIMESTAMP, Form("generate_series({date}, {0} + {count}, {step})")),
    (Kind.TIMESTAMP, Form("generate_series({timestamp}, {0} + interval '2 days', {step})")),
]


@dataclass(frozen=True)
class Context:
    """What all the parts of one query share."""

    random: Random
    tables: tuple[Table, ...]
    numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def new_name(self, prefix: str) -> str:
        return f"{prefix}{next(self.numbers)}"

    def chance(self, share: float) -> bool:
        return self.random.random() < share


@dataclass(frozen=True)
class Relation:
    source: Source
    columns: tuple[Expression, ...]
    # Columns that together differ in every two rows; empty if none are known to.
    unique_key: tuple[str, ...] = ()


def table(context: Context) -> Relation:
    chosen = context.random.choices(context.tables, [4, 3, 1])[0]
    alias = context.new_name("r")
    columns = [Expression(f"{alias}.{c.name}", kind=c.type.kind) for c in chosen.columns]
    source = Source(f"{SCHEMA}.{chosen.name} {alias}")
    return Relation(source, tuple(columns), unique_key=(columns[0].sql(),))


def derived_table(context: Context, query: Query, prefix: str = "") -> Relation:
    alias = context.new_name("r")
    return Relation(Source(f"{prefix}({{0}}) {alias}", (query,)), output_columns(query, alias))


def output_columns(query: Query, alias: str) -> tuple[Expression, ...]:
    """The query's items, as an outer query names them."""
    columns = []
    for item, precision in zip(query.items, query.precisions(), strict=True):
        kind = item.expression.kind
        if kind in (Kind.FLOAT, Kind.DOUBLE):
            # Where 0 and -0 were grouped, either may have come out.
            columns.append(Expression(f"{alias}.{item.name}", (), kind, Precision.VARYING))
        else:
            columns.append(Expression(f"{alias}.{item.name}", (), kind, precision))
    return tuple(columns)


def values_list(context: Context) -> Relation:
    random = context.random
    alias = context.new_name("r")
    kinds = {context.new_name("c"): kind for kind in (Kind.INTEGER, random.choice(SORTABLE_KINDS))}
    rows = []
    for _ in range(random.randint(1, 4)):
        cells = [literal(random, kind).sql() for kind in kinds.values()]
        rows.append(f"({', '.join(cells)})")
    source = Source(f"(values {', '.join(rows)}) {alias} ({', '.join(kinds)})")
    columns = [
        Expression(f"{alias}.{name}", (), kind, Precision.VARYING) for name, kind in kinds.items()
    ]
    return Relation(source, tuple(columns))


def series(context: Context, left: Relation) -> Relation:
    """A few integers or times for each row of `left`."""
    kind, form = context.random.choice(_SERIES)
    call = fill(Scope(context.random, left.columns), form, kind, depth=0)
    alias = context.new_name("r")
    name = context.new_name("c")
    source = Source(f"lateral {call.template} {alias} ({name})", call.parts)
    return Relation(source, (Expression(f"{alias}.{name}", kind=kind),))


def join(context: Context, left: Relation, right: Relation) -> Relation:
    """A cross join, or any other with ON."""
    if context.chance(0.1):
        return _joined(left, "cross join", right, None)
    operator = context.random.choice(JOINS)
    # Not every engine can make a full join without an equality.
    is_equality = operator == "full join" or context.chance(0.85)
    condition = link(context, left.columns, right.columns, is_equality)
    if context.chance(0.3):
        scope = Scope(context.random, left.columns + right.columns)
        condition = both(condition, expression(scope, Kind.BOOLEAN, 1))
    return _joined(left, operator, right, Fragment("on {0}", (condition,)))


def lateral_join(context: Context, left: Relation, right: Relation) -> Relation:
    if context.chance(0.5):
        return _joined(left, "cross join", right, None)
    return _joined(left, "left join", right, Fragment("on true"))


def join_by_name(context: Context) -> Relation:
    """USING or NATURAL, after which `k` without a table's name is the merged column."""
    left = table(context)
    right = table(context)
    operator = context.random.choice(JOINS)
    if context.chance(0.3):
        joined = _joined(left, f"natural {operator}", right, None)
    else:
        using = Fragment(context.random.choice(["using (k)", "using (k)", "using (s, k)"]))
        joined = _joined(left, operator, right, using)
    # Listed several times, so that it is often picked.
    merged = (Expression("k", kind=Kind.LONG),) * 8
    return Relation(joined.source, joined.columns + merged, joined.unique_key)


def link(
    context: Context, left: tuple[Expression, ...], right: tuple[Expression, ...], is_equality: bool
) -> Expression:
    """A comparison of a column of each side; most often of two that are likely to match."""
    random = context.random
    operator = "=" if is_equality else random.choice([*WORDS["compare"], "is not distinct from"])
    pairs = [(one, other) for one in left for other in right if _is_same_key(one, other)]
    if not pairs or context.chance(0.25):
        kinds = {one.kind: peer_kind(random, one.kind) for one in left}
        pairs = [(one, other) for one in left for other in right if other.kind is kinds[one.kind]]
    if not pairs:
        return Expression("true")
    return Expression(f"({{0}} {operator} {{1}})", random.choice(pairs))


def both(one: Expression, other: Expression | None) -> Expression:
    return Expression("({0} and {1})", (one, other)) if other else one


def _is_same_key(one: Expression, other: Expression) -> bool:
    ending = one.template[-2:]
    return ending in (".k", ".s") and other.template.endswith(ending)


def _joined(left: Relation, operator: str, right: Relation, clause: Fragment | None) -> Relation:
    if clause:
        source = Source(f"{{0}} {operator} {{1}} {{2}}", (left.source, right.source, clause))
    else:
        source = Source(f"{{0}} {operator} {{1}}", (left.source, right.source))
    is_unique = left.unique_key and right.unique_key
    unique_key = left.unique_key + right.unique_key if is_unique else ()
    return Relation(source, left.columns + right.columns, unique_key)
