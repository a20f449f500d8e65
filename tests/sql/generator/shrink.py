"""Makes a failing case smaller, one step at a time, for as long as it still fails.

Many steps give SQL that is not valid, such as one that drops a table whose columns are still named.
The caller's `still_fails` must turn those down.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from generator import values
from generator.tables import DataSet, File
from generator.tree import Expression, Fragment, Node, Query, Select, SetOperation, Source


def shrink_query(query: Query, still_fails: Callable[[Query], bool], attempts: int = 600) -> Query:
    tried: set[str] = set()
    while True:
        # The shortest come first, and every step must shorten the SQL, so this ends.
        candidates = {smaller.sql(): smaller for smaller in _smaller_outermost(query)}
        length = len(query.sql())
        for sql in sorted(candidates, key=len):
            if len(sql) >= length or len(tried) >= attempts:
                return query
            if sql in tried:
                continue
            tried.add(sql)
            if still_fails(candidates[sql]):
                query = candidates[sql]
                break
        else:
            return query


def shrink_data(
    data: DataSet, query: Query, still_fails: Callable[[DataSet], bool], attempts: int = 25
) -> DataSet:
    """Drops what the query does not name, and then ever shorter runs of rows."""
    named = only_named(data, query)
    if named != data and still_fails(named):
        data = named
    run_length = max(_row_count(data) // 2, 1)
    start = 0
    for _ in range(attempts):
        if start >= _row_count(data):
            if run_length == 1 or _row_count(data) == 0:
                break
            run_length //= 2
            start = 0
        candidate = _without_rows(data, range(start, start + run_length))
        if still_fails(candidate):
            data = candidate
        else:
            start += run_length
    return data


def only_named(data: DataSet, query: Query) -> DataSet:
    """The tables and columns that the query names, and each table's first column."""
    sql = query.sql()
    words = set(re.findall(r"\w+", sql))
    takes_all_columns = "natural" in words or "* from" in sql

    tables = []
    for table in data.tables:
        first, *others = table.columns
        kept = [column for column in others if takes_all_columns or column.name in words]
        if table.name in words:
            tables.append(replace(table, columns=(first, *kept)))
    columns_of = {table.name: table.columns for table in tables}

    files = []
    for file in data.files:
        if file.table in columns_of:
            places = [n for n, one in enumerate(file.columns) if one in columns_of[file.table]]
            columns = tuple(file.columns[place] for place in places)
            rows = tuple(tuple(row[place] for place in places) for row in file.rows)
            files.append(replace(file, columns=columns, rows=rows))
    return DataSet(data.zone, tuple(tables), tuple(files))


def _row_count(data: DataSet) -> int:
    return sum(len(file.rows) for file in data.files)


def _without_rows(data: DataSet, dropped: range) -> DataSet:
    """Rows are numbered across all of the files."""
    files: list[File] = []
    first = 0
    for file in data.files:
        rows = tuple(row for number, row in enumerate(file.rows, first) if number not in dropped)
        first += len(file.rows)
        if rows:
            files.append(replace(file, rows=rows))
    return replace(data, files=tuple(files))


def _smaller_outermost(query: Query) -> Iterator[Query]:
    """The outermost query may also change its columns: any part of it can take its place."""
    yield from _smaller_query(query)
    for node in _descendants(query):
        if not isinstance(node, Fragment):
            yield node
        elif isinstance(node, Expression) and isinstance(query, Select) and query.items:
            only_item = replace(query.items[0], expression=node)
            yield Select((only_item,), query.source, with_clause=query.with_clause)
            yield replace(query, items=(only_item,))


def _descendants(node: Node) -> Iterator[Node]:
    children: list[Node | None]
    if isinstance(node, Fragment):
        children = list(node.parts)
    elif isinstance(node, SetOperation):
        children = [node.left, node.right]
    else:
        children = [item.expression for item in node.items]
        children += [node.source, node.where, node.having, node.with_clause]
    for child in children:
        if child:
            yield child
            yield from _descendants(child)


def _smaller_query(query: Query) -> Iterator[Query]:
    if query.is_sorted:
        yield replace(query, limit="")
        yield _unsorted(query)
    if len(query.items) > 1:
        yield from (_without_item(query, place) for place in range(len(query.items)))
    if isinstance(query, Select):
        yield from _smaller_select(query)
        return
    yield query.left
    yield query.right
    yield from (replace(query, left=left) for left in _smaller_query(query.left))
    yield from (replace(query, right=right) for right in _smaller_query(query.right))


def _unsorted(query: Query) -> Query:
    if isinstance(query, Select):
        return replace(query, is_sorted=False, distinct_on=None, first_sort_key=None, limit="")
    return replace(query, is_sorted=False, limit="")


def _without_item(query: Query, place: int) -> Query:
    if isinstance(query, Select):
        return replace(query, items=query.items[:place] + query.items[place + 1 :])
    left = _without_item(query.left, place)
    return replace(query, left=left, right=_without_item(query.right, place))


def _smaller_select(select: Select) -> Iterator[Select]:
    yield replace(select, is_distinct=False)
    yield replace(select, distinct_on=None)
    for clause in ("source", "where", "group_by", "having", "first_sort_key", "with_clause"):
        if node := getattr(select, clause):
            for smaller in (None, *_smaller_fragment(node)):
                yield replace(select, **{clause: smaller})  # type: ignore[arg-type]
    if select.group_by:
        for key in select.group_by.parts:
            yield replace(select, group_by=Fragment("{0}", (key,)))
    for place, item in enumerate(select.items):
        for smaller in _smaller_fragment(item.expression):
            if isinstance(smaller, Expression):
                items = list(select.items)
                items[place] = replace(item, expression=smaller)
                yield replace(select, items=tuple(items))


def _smaller_fragment(fragment: Fragment) -> Iterator[Fragment]:
    if isinstance(fragment, Source):
        yield from (part for part in fragment.parts if isinstance(part, Source))
    if isinstance(fragment, Expression):
        yield from _replacements(fragment)
    for place, part in enumerate(fragment.parts):
        smaller_parts = (
            _smaller_fragment(part) if isinstance(part, Fragment) else _smaller_query(part)
        )
        for smaller in smaller_parts:
            parts = list(fragment.parts)
            parts[place] = smaller
            yield replace(fragment, parts=tuple(parts))


def _replacements(expression: Expression) -> Iterator[Expression]:
    """Operands and literals of the same kind. A column or a literal stays as it is."""
    if not expression.parts:
        return
    for node in _descendants(expression):
        if isinstance(node, Expression) and node.kind is expression.kind:
            yield node
    for value in values.TYPE_OF[expression.kind].ordinary[:2]:
        yield Expression(values.typed_literal(value, expression.kind), kind=expression.kind)
