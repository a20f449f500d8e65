"""Random tables, and random queries on them that have exactly one right answer.

    data = random_data_set("7")
    query = random_query("7/0", data.tables)
    print(query.sql())

The same seed gives the same result. This package runs nothing, and knows no engine: whoever calls
it loads the rows, runs the query and judges the answer.

| Module        | Job                                                            |
|---------------|----------------------------------------------------------------|
| `values`      | The types, their ordinary and edge values, and literals        |
| `tables`      | Tables whose rows are spread over ticks and files              |
| `history`     | Inserts, updates and deletes that end with those rows          |
| `tree`        | The nodes of a query, and their SQL                            |
| `forms`       | Every operator and function. Add a line there to cover another |
| `words`       | The patterns, units and other constants that the forms take    |
| `expressions` | Fills in forms                                                 |
| `aggregates`  | Aggregate and window calls                                     |
| `sources`     | What follows FROM                                              |
| `queries`     | SELECTs, subqueries and set operations                         |
| `shrink`      | Makes a failing query and its rows smaller                     |
"""

from generator.queries import random_query
from generator.tables import DataSet, random_data_set
from generator.tree import Precision, Query

__all__ = ["DataSet", "Precision", "Query", "random_data_set", "random_query"]
