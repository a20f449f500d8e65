"""Random expressions of a given kind, made by filling the holes of forms."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from random import Random

from generator import values
from generator.forms import CHOICES, EXACT, FAMILIES, FLOATING, FORMS, TIMES, WHOLE, Form
from generator.tree import Expression, Fragment, Precision
from generator.values import Kind
from generator.words import WORDS

HOLE = re.compile(r"\{([a-z_]+)\}")
EDGE_LITERAL_SHARE = 0.04

# What can be sorted, grouped and passed to an outer query. Intervals cannot, since `1 day` equals
# `24 hours` and either could stand for both. A kind that is listed twice is twice as likely.
SORTABLE_KINDS = (*EXACT, *FLOATING, *TIMES, Kind.BOOLEAN, Kind.DECIMAL, Kind.TEXT, Kind.TEXT)
_NARROWER = {
    Kind.LONG: WHOLE,
    Kind.DECIMAL: EXACT,
    Kind.FLOAT: (Kind.FLOAT, Kind.INTEGER),
    Kind.DOUBLE: EXACT + FLOATING,
    Kind.LOCAL: (Kind.LOCAL, Kind.DATE),
    Kind.TIMESTAMP: TIMES,
}


@dataclass(frozen=True)
class Scope:
    """What an expression may be made of."""

    random: Random
    # Columns; or, after GROUP BY, the keys and the aggregates.
    leaves: tuple[Expression, ...]
    # Makes a subquery of a given kind. It is None where none may stand.
    subquery: Callable[[Kind], Expression] | None = None

    def leaves_of(self, kinds: Sequence[Kind]) -> list[Expression]:
        return [leaf for leaf in self.leaves if leaf.kind in kinds]


def expression(scope: Scope, kind: Kind, depth: int) -> Expression:
    """An expression that is at most `depth` forms deep."""
    random = scope.random
    if scope.subquery and kind in SORTABLE_KINDS and random.random() < 0.1:
        return scope.subquery(kind)
    if depth <= 0 or kind not in FORMS:
        return _leaf(scope, kind)
    forms = CHOICES if random.random() < 0.15 else FORMS[kind]
    if forms is FORMS[Kind.BOOLEAN]:
        compared = Kind.INTERVAL if random.random() < 0.03 else any_kind(scope)
        return fill(scope, pick_form(random, forms), kind, depth, same=compared)
    return fill(scope, pick_form(random, forms), kind, depth)


def any_kind(scope: Scope) -> Kind:
    """A sortable kind; most often one that the scope has a leaf of."""
    leaves = scope.leaves_of(SORTABLE_KINDS)
    if leaves and scope.random.random() < 0.7:
        return scope.random.choice(leaves).kind
    return scope.random.choice(SORTABLE_KINDS)


def narrower_kind(random: Random, kind: Kind) -> Kind:
    """A kind that becomes `kind` where the two are united."""
    return kind if random.random() < 0.6 else random.choice(_NARROWER.get(kind, [kind]))


def peer_kind(random: Random, kind: Kind) -> Kind:
    """A kind that can be compared with `kind`."""
    for family in (EXACT + FLOATING, TIMES):
        if kind in family and random.random() < 0.4:
            return random.choice(family)
    return kind


def pick_form(random: Random, forms: Sequence[Form]) -> Form:
    return random.choices(forms, [form.weight for form in forms])[0]


def fill(scope: Scope, form: Form, kind: Kind, depth: int, same: Kind | None = None) -> Expression:
    """The form with its holes filled. `kind` is its result's, and that of `{same}` by default."""
    parts: list[Fragment] = []

    def fill_next(hole: re.Match[str]) -> str:
        # Most operands are leaves, which keeps expressions small.
        operand_depth = depth - 1 if scope.random.random() < 0.45 else 0
        parts.append(_operand(scope, hole[1], same or kind, operand_depth))
        return f"{{{len(parts) - 1}}}"

    template = HOLE.sub(fill_next, form.template)
    return Expression(template, tuple(parts), kind, form.precision, form.rescales)


def literal(random: Random, kind: Kind) -> Expression:
    value = values.TYPE_OF[kind].pick(random, EDGE_LITERAL_SHARE)
    if isinstance(value, Decimal) and value == round(value, 1) and random.random() < 0.7:
        value = round(value, 1)
    if random.random() < 0.03:
        value = None
    return Expression(values.typed_literal(value, kind), kind=kind)


def _leaf(scope: Scope, kind: Kind) -> Expression:
    leaves = scope.leaves_of([kind])
    if leaves and scope.random.random() < 0.8:
        return scope.random.choice(leaves)
    # No column is of these kinds, and they should not always be constants.
    if kind in (Kind.LOCAL, Kind.INTERVAL) and scope.random.random() < 0.4:
        return fill(scope, FORMS[kind][0], kind, depth=0)
    return literal(scope.random, kind)


def _operand(scope: Scope, hole: str, same: Kind, depth: int) -> Fragment:
    random = scope.random
    if hole in WORDS:
        return Fragment(random.choice(WORDS[hole]))
    if hole in FAMILIES:
        return expression(scope, random.choice(FAMILIES[hole]), depth)
    match hole:
        case "count":
            return _count(scope)
        case "undivided":
            return _at_most(scope, random.choice(EXACT), depth, Precision.VARYING)
        case "printable":
            kind = Kind.INTERVAL if random.random() < 0.03 else any_kind(scope)
            return _at_most(scope, kind, depth, Precision.FIXED)
        case "same":
            return expression(scope, same, depth)
        case "narrower" | "peer" if random.random() < 0.12:
            return _untyped_literal(random, same)
        case "narrower":
            return expression(scope, narrower_kind(random, same), depth)
        case "peer" if random.random() < 0.35:
            return literal(random, peer_kind(random, same))
        case "peer":
            return expression(scope, peer_kind(random, same), depth)
    return expression(scope, Kind(hole), depth)


def _count(scope: Scope) -> Fragment:
    """Not an `Expression`, so that shrinking never puts a large number in its place."""
    leaves = scope.leaves_of([Kind.INTEGER])
    if leaves and scope.random.random() < 0.4:
        return Fragment("({0} % 5)", (scope.random.choice(leaves),))
    return Fragment(scope.random.choice(["0", "1", "1", "2", "2", "3", "6", "(-1)", "(-2)"]))


def _untyped_literal(random: Random, kind: Kind) -> Expression:
    """Text that takes the type of what is beside it, as in `day < '2024-03-01'`."""
    if kind is Kind.TIMESTAMP:
        kind = random.choice(TIMES)
    value = values.TYPE_OF[kind].pick(random, EDGE_LITERAL_SHARE)
    return Expression(values.quoted(value), kind=Kind.TEXT)


def _at_most(scope: Scope, kind: Kind, depth: int, limit: Precision) -> Expression:
    for _ in range(3):
        candidate = expression(scope, kind, depth)
        if candidate.precision() <= limit:
            return candidate
    return literal(scope.random, kind)
