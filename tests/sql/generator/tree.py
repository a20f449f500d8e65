"""The nodes of a query, and their SQL.

Whatever makes a query deterministic is either fixed text of a template, or is derived when the SQL
is written. A sorted SELECT, for one, always ends its ORDER BY with all of its items. Nodes can
therefore be dropped or replaced without leaving a query that has two right answers.
"""

from dataclasses import dataclass
from enum import IntEnum

from generator.values import Kind


class Precision(IntEnum):
    """How far a number's digits are settled. An expression has the greatest of its operands'."""

    FIXED = 0
    # The value is exact, but equal values may be spelled differently: 1.0 and 1.00, or 0 and -0.
    VARYING = 1
    # It comes from a decimal division or an average, whose digits have to end somewhere.
    QUOTIENT = 2
    # The next two are only ever the outermost step of an outermost item.
    NESTED_QUOTIENT = 3
    DOUBLE = 4


@dataclass(frozen=True)
class Fragment:
    """SQL in which `{0}`, `{1}` and so on stand for the parts. Without parts, it is plain text."""

    template: str
    parts: tuple["Node", ...] = ()

    def sql(self) -> str:
        if not self.parts:
            return self.template
        return self.template.format(*(part.sql() for part in self.parts))


@dataclass(frozen=True)
class Source(Fragment):
    """What can follow FROM."""


@dataclass(frozen=True)
class Expression(Fragment):
    kind: Kind = Kind.BOOLEAN
    own_precision: Precision = Precision.FIXED
    # Whether the result has a set number of places whatever its operands have, as a cast does.
    rescales: bool = False

    def precision(self) -> Precision:
        if self.kind not in (Kind.DECIMAL, Kind.FLOAT, Kind.DOUBLE):
            return Precision.FIXED
        if self.rescales:
            return self.own_precision
        return max([self.own_precision, *map(_greatest_precision, self.parts)])


@dataclass(frozen=True)
class Item:
    """An entry of a select list. `direction` counts only where the query is sorted."""

    expression: Expression
    name: str
    direction: str = ""

    def sql(self) -> str:
        return f"{self.expression.sql()} as {self.name}"


@dataclass(frozen=True)
class Select:
    """No `items` means `*`. `limit` is the whole clause, and needs `is_sorted`."""

    items: tuple[Item, ...]
    source: Source | None
    where: Expression | None = None
    group_by: Fragment | None = None
    having: Expression | None = None
    is_distinct: bool = False
    distinct_on: Expression | None = None
    is_sorted: bool = False
    first_sort_key: Fragment | None = None
    limit: str = ""
    with_clause: Fragment | None = None

    def sql(self) -> str:
        words = [self.with_clause.sql()] if self.with_clause else []
        words.append("select distinct" if self.is_distinct else "select")
        if self.distinct_on:
            words.append(f"distinct on ({self.distinct_on.sql()})")
        words.append(", ".join(item.sql() for item in self.items) or "*")
        clauses = {
            "from": self.source,
            "where": self.where,
            "group by": self.group_by,
            "having": self.having,
        }
        words += [f"{keyword} {node.sql()}" for keyword, node in clauses.items() if node]
        if self.is_sorted:
            keys = [key.sql() for key in (self.distinct_on, self.first_sort_key) if key]
            keys += [item.name + item.direction for item in self.items]
            words += ["order by " + ", ".join(keys), self.limit]
        return " ".join(words).rstrip()

    def precisions(self) -> list[Precision]:
        """One for each item, and so none for `*`."""
        return [item.expression.precision() for item in self.items]


@dataclass(frozen=True)
class SetOperation:
    operator: str
    left: "Query"
    right: "Query"
    is_sorted: bool = False
    limit: str = ""

    @property
    def items(self) -> tuple[Item, ...]:
        return self.left.items

    def sql(self) -> str:
        text = f"({self.left.sql()}) {self.operator} ({self.right.sql()})"
        if not self.is_sorted:
            return text
        keys = [f"{place}{item.direction}" for place, item in enumerate(self.items, 1)]
        return f"{text} order by {', '.join(keys)} {self.limit}".rstrip()

    def precisions(self) -> list[Precision]:
        pairs = zip(self.left.precisions(), self.right.precisions(), strict=False)
        return [max(left, right, Precision.VARYING) for left, right in pairs]


Query = Select | SetOperation
Node = Fragment | Select | SetOperation


def _greatest_precision(node: Node) -> Precision:
    if isinstance(node, Expression):
        return node.precision()
    if isinstance(node, Fragment):
        return max(map(_greatest_precision, node.parts), default=Precision.FIXED)
    return max(node.precisions(), default=Precision.FIXED)
