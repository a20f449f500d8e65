"""Whole queries: SELECTs of several styles, their subqueries, and set operations.

`nesting` is how many more levels of SELECT may lie inside the one that is being made.
"""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from generator import sources
from generator.aggregates import FINAL_AGGREGATES, aggregate, any_aggregate, window_call
from generator.expressions import (
    SORTABLE_KINDS,
    Scope,
    any_kind,
    expression,
    fill,
    narrower_kind,
    peer_kind,
    pick_form,
)
from generator.forms import APPROXIMATIONS, Form
from generator.sources import Context, Relation
from generator.tables import Table
from generator.tree import (
    Expression,
    Fragment,
    Item,
    Precision,
    Query,
    Select,
    SetOperation,
    Source,
)
from generator.values import Kind
from generator.words import WORDS

SET_OPERATORS = ["union", "union all", "intersect", "intersect all", "except", "except all"]
LIMITS = ["limit 1", "limit 3", "limit 5", "limit 0", "limit 2 offset 1", "offset 2"]
GROUPINGS = ["rollup ({0}, {1})", "cube ({0}, {1})", "grouping sets (({0}), ({1}), ())"]
GROUPINGS += ["{0}, rollup ({1})", "grouping sets (({0}, {1}), ({0}))"]


def random_query(seed: str, tables: tuple[Table, ...]) -> Query:
    context = Context(Random(f"query {seed}"), tables)
    match context.random.choices(["other", "extremes", "star", "with"], [87, 4, 4, 5])[0]:
        case "extremes":
            return _bare_extremes(context)
        case "star":
            return _star(context)
        case "with":
            return _with_common_table(context)
    return _query(context, nesting=2, is_outermost=True)


def _query(context: Context, nesting: int, is_outermost: bool = False) -> Query:
    if context.chance(0.1):
        return _set_operation(context, nesting)
    return _select(context, _relation(context, nesting), nesting, is_outermost)


def _relation(context: Context, nesting: int) -> Relation:
    styles = {"single": 64, "join": 19, "three": 3, "by name": 7, "lateral": 4, "series": 3}
    style = context.random.choices(list(styles), list(styles.values()))[0]
    if style == "by name":
        return sources.join_by_name(context)
    left = _single_relation(context, nesting)
    match style:
        case "join":
            return sources.join(context, left, _single_relation(context, nesting))
        case "three":
            pair = sources.join(context, left, sources.table(context))
            return sources.join(context, pair, sources.table(context))
        case "lateral":
            right = sources.derived_table(context, _lateral_query(context, left), "lateral ")
            return sources.lateral_join(context, left, right)
        case "series":
            return sources.lateral_join(context, left, sources.series(context, left))
    return left


def _single_relation(context: Context, nesting: int) -> Relation:
    if nesting > 0 and context.chance(0.1):
        return sources.derived_table(context, _query(context, nesting - 1))
    if context.chance(0.03):
        return sources.values_list(context)
    return sources.table(context)


def _select(context: Context, relation: Relation, nesting: int, is_outermost: bool) -> Select:
    """Makes the clauses in the order in which SQL applies them."""
    random = context.random
    rows = Scope(random, relation.columns)
    select = Select((), relation.source)
    if context.chance(0.33):
        select = replace(select, where=_condition(context, rows, relation.columns, nesting))

    style = random.choices(["plain", "grouped", "window", "subquery"], [52, 26, 13, 9])[0]
    scope = rows
    results = [_any_expression(rows) for _ in range(random.randint(1, 3))]
    if style == "grouped":
        select, scope = _group(context, select, rows, nesting)
        results = [*scope.leaves]
        if context.chance(0.3):
            results[-1] = _any_expression(scope)
        if context.chance(0.08):
            results.append(window_call(scope, unique_key=()))
    elif style == "window":
        calls = [window_call(rows, relation.unique_key) for _ in range(random.randint(1, 2))]
        if context.chance(0.2):
            calls[0] = _any_expression(Scope(random, tuple(calls)))
        results = [random.choice(relation.columns), *calls]
    elif style == "subquery" and nesting > 0:
        kind = Kind.BOOLEAN if context.chance(0.5) else any_kind(rows)
        results = [results[0], _subquery(context, rows, relation.columns, kind, nesting - 1)]

    if is_outermost and context.chance(0.25 if style == "grouped" else 0.12):
        results.append(_final_result(context, rows, is_grouped=style == "grouped"))
        return replace(select, items=_items(context, results))
    return _distinct_and_sorted(context, replace(select, items=_items(context, results)), scope)


def _group(context: Context, select: Select, rows: Scope, nesting: int) -> tuple[Select, Scope]:
    """Adds GROUP BY and HAVING. The scope that it returns is what the select list may use."""
    random = context.random
    keys = [_key(rows) for _ in range(random.choice([0, 1, 1, 1, 2, 2]))]
    calls = [any_aggregate(rows) for _ in range(random.randint(1, 2))]
    template = ", ".join("{}" for _ in keys)
    if len(keys) == 2 and context.chance(0.5):
        template = random.choice(GROUPINGS)
        marked = random.choice(["grouping({0})", "grouping({1})", "grouping({0}, {1})"])
        calls.append(Expression(marked, tuple(keys), Kind.INTEGER))
    if keys:
        select = replace(select, group_by=Fragment(template, tuple(keys)))
    # Of equal keys such as 0 and -0, any one may stand for the group.
    results = [replace(key, own_precision=max(key.precision(), Precision.VARYING)) for key in keys]
    groups = Scope(random, (*results, *calls))
    if context.chance(0.3):
        key_columns = tuple(key for key in keys if not key.parts)
        select = replace(select, having=_condition(context, groups, key_columns, nesting))
    return select, groups


def _key(scope: Scope) -> Expression:
    """A leaf, or an expression of one. A constant is no key: an integer would mean a position."""
    if scope.random.random() < 0.3:
        candidate = expression(scope, any_kind(scope), 1)
        if any(part in scope.leaves for part in candidate.parts):
            return candidate
    return scope.random.choice(scope.leaves)


def _distinct_and_sorted(context: Context, select: Select, scope: Scope) -> Select:
    if context.chance(0.08):
        select = replace(select, is_distinct=True)
    elif context.chance(0.04):
        return replace(select, distinct_on=_key(scope), is_sorted=True)
    if context.chance(0.75):
        return select
    if not select.is_distinct and context.chance(0.4):
        direction = context.random.choice(WORDS["direction"])
        select = replace(select, first_sort_key=Fragment("{0}" + direction, (_key(scope),)))
    limit = context.random.choice(LIMITS) if context.chance(0.6) else ""
    return replace(select, is_sorted=True, limit=limit)


def _final_result(context: Context, rows: Scope, is_grouped: bool) -> Expression:
    """A value that must not be sorted or used further: an approximation, an array, an interval."""
    if not is_grouped and context.chance(0.4):
        return expression(rows, Kind.INTERVAL, 2)
    if not is_grouped and context.chance(0.1):
        return fill(rows, Form("generate_series(1, {count})"), Kind.INTEGER, 0)
    form = pick_form(context.random, FINAL_AGGREGATES if is_grouped else APPROXIMATIONS)
    return fill(rows, form, Kind.DOUBLE, 1)


def _any_expression(scope: Scope) -> Expression:
    return expression(scope, any_kind(scope), scope.random.choice([0, 1, 1, 2, 2, 3]))


def _items(context: Context, results: Sequence[Expression]) -> tuple[Item, ...]:
    directions = WORDS["direction"]
    return tuple(
        Item(one, context.new_name("c"), context.random.choice(directions)) for one in results
    )


def _condition(
    context: Context, scope: Scope, outer: tuple[Expression, ...], nesting: int
) -> Expression:
    """A condition. A subquery in it may refer to the columns in `outer`."""
    if nesting == 0 or context.chance(0.72):
        condition = expression(scope, Kind.BOOLEAN, 2)
        # Most random conditions hold for few rows, and an empty result shows little.
        return Expression("({0} is not true)", (condition,)) if context.chance(0.2) else condition
    if context.chance(0.7):
        return _subquery(context, scope, outer, Kind.BOOLEAN, nesting - 1)

    def subquery(kind: Kind) -> Expression:
        return _subquery(context, scope, outer, kind, nesting - 1)

    other = expression(replace(scope, subquery=subquery), Kind.BOOLEAN, 1)
    operator = context.random.choice(["and", "or"])
    return Expression(f"({{0}} {operator} {{1}})", (other, subquery(Kind.BOOLEAN)))


def _inner_select(
    context: Context, outer: tuple[Expression, ...], nesting: int, correlated_share: float
) -> tuple[Select, Scope]:
    """The FROM and WHERE of a subquery, and the scope of its own columns."""
    relation = sources.table(context)
    scope = Scope(context.random, relation.columns)
    where = _condition(context, scope, scope.leaves, nesting) if context.chance(0.35) else None
    # A name without its table's would mean the inner table's column.
    qualified = tuple(column for column in outer if "." in column.template)
    if qualified and context.chance(correlated_share):
        link = sources.link(context, scope.leaves, qualified, is_equality=context.chance(0.75))
        where = sources.both(link, where)
    return Select((), relation.source, where), scope


def _subquery(
    context: Context, scope: Scope, outer: tuple[Expression, ...], kind: Kind, nesting: int
) -> Expression:
    random = context.random
    select, inner = _inner_select(context, outer, nesting, correlated_share=0.6)
    if kind is not Kind.BOOLEAN:
        return Expression("({0})", (_one_value(context, select, inner, kind),), kind)

    negation = random.choice(WORDS["not"])
    comparison = random.choice(WORDS["compare"])
    tested = expression(scope, any_kind(scope), random.choice([0, 0, 1]))
    inner_kind = peer_kind(random, tested.kind)
    style = random.choices(["exists", "scalar", "in", "quantified"], [3, 2, 4, 2])[0]
    if style == "exists":
        return Expression(f"({negation}exists ({{0}}))", (select,))
    if style == "scalar":
        value = _one_value(context, select, inner, inner_kind)
        return Expression(f"({{0}} {comparison} ({{1}}))", (tested, value))
    result = expression(inner, inner_kind, random.choice([0, 0, 1]))
    select = replace(select, items=_items(context, [result]))
    operator = f"{negation}in" if style == "in" else f"{comparison} {random.choice(['any', 'all'])}"
    return Expression(f"({{0}} {operator} ({{1}}))", (tested, select))


def _one_value(context: Context, select: Select, inner: Scope, kind: Kind) -> Select:
    """Completes a subquery so that it has one column, and at most one row."""
    if context.chance(0.65):
        return replace(select, items=_items(context, [aggregate(inner, kind)]))
    result = expression(inner, kind, context.random.choice([0, 1]))
    # Of rows that tie, such as 0 and -0, any may come first.
    result = replace(result, own_precision=max(result.precision(), Precision.VARYING))
    sort_key = Fragment("{0}" + context.random.choice(WORDS["direction"]), (_key(inner),))
    items = _items(context, [result])
    return replace(select, items=items, is_sorted=True, first_sort_key=sort_key, limit="limit 1")


def _lateral_query(context: Context, left: Relation) -> Select:
    select, inner = _inner_select(context, left.columns, nesting=0, correlated_share=1)
    if context.chance(0.6):
        return _one_value(context, select, inner, any_kind(inner))
    scope = Scope(context.random, inner.leaves + left.columns) if context.chance(0.2) else inner
    return replace(select, items=_items(context, [_any_expression(scope), _key(inner)]))


def _set_operation(context: Context, nesting: int) -> SetOperation:
    random = context.random
    kinds = random.choices([Kind.INTEGER, Kind.LONG, *SORTABLE_KINDS], k=random.randint(1, 2))

    def side(its_kinds: Sequence[Kind]) -> Select:
        select, scope = _inner_select(context, (), max(nesting - 1, 0), correlated_share=0)
        results = [expression(scope, kind, random.choice([0, 0, 0, 1])) for kind in its_kinds]
        return replace(select, items=_items(context, results))

    narrower = [narrower_kind(random, kind) for kind in kinds]
    operation = SetOperation(random.choice(SET_OPERATORS), side(kinds), side(narrower))
    if context.chance(0.2):
        operation = SetOperation(random.choice(SET_OPERATORS), operation, side(kinds))
    if context.chance(0.25):
        return replace(operation, is_sorted=True, limit=random.choice(["", *LIMITS]))
    return operation


def _bare_extremes(context: Context) -> Select:
    """Only min, max and count of a whole table: what an engine may answer from statistics."""
    relation = sources.table(context)
    scope = Scope(context.random, relation.columns)
    results = []
    for _ in range(context.random.randint(1, 3)):
        kind = context.random.choice([kind for kind in SORTABLE_KINDS if kind is not Kind.BOOLEAN])
        operand = expression(scope, kind, context.random.choice([0, 0, 1]))
        function = context.random.choice(["min", "max", "min", "max", "count"])
        results.append(Expression(f"{function}({{0}})", (operand,), kind))
    return Select(_items(context, results), relation.source)


def _star(context: Context) -> Query:
    """`*` of a table or of a join, or a set operation on `*` of one table."""
    if context.chance(0.5):
        relation = sources.join_by_name(context)
    else:
        relation = sources.table(context)
        if context.chance(0.3):
            relation = sources.join(context, relation, sources.table(context))
    condition = expression(Scope(context.random, relation.columns), Kind.BOOLEAN, 1)
    everything = Select((), relation.source, is_distinct=context.chance(0.2))
    if context.chance(0.25):
        operator = context.random.choice(SET_OPERATORS)
        return SetOperation(operator, everything, replace(everything, where=condition))
    return replace(everything, where=condition if context.chance(0.4) else None)


def _with_common_table(context: Context) -> Select:
    """A CTE that is read once, or joined with itself."""
    name = context.new_name("w")
    common = _query(context, nesting=1)

    def reference() -> Relation:
        alias = context.new_name("r")
        return Relation(Source(f"{name} {alias}"), sources.output_columns(common, alias))

    relation = reference()
    if context.chance(0.3):
        relation = sources.join(context, relation, reference())
    select = _select(context, relation, nesting=1, is_outermost=True)
    return replace(select, with_clause=Fragment(f"with {name} as ({{0}})", (common,)))
