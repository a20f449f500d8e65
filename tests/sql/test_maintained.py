"""Gold that is refreshed from its changes has PostgreSQL's answer over the final rows."""

import maintained
from comparison import Outcome


def test_maintained_tables_agree_with_postgres(port):
    results = [result for batch in range(2) for result in maintained.run_batch(port, 1, batch)]
    differences = [one for one in results if one.verdict.outcome is Outcome.DIFFERENCE]
    assert not differences, "\n".join(map(maintained.describe, differences))
    from_changes = [one for one in results if one.way in ("incremental", "mixed")]
    assert len(from_changes) > len(results) / 2
