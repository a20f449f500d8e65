"""Validates the OpenLineage events of the hotel example, with a rejection, a failure and a rename.

Usage: validate_events.py SCHEMA_DIR BINARY_DIR

SCHEMA_DIR is the specification's `spec` folder: OpenLineage.json and facets/.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker
from referencing import Registry, Resource

import tools

EXPECTED = {
    *("START", "COMPLETE", "FAIL", "schema", "columnLineage", "version", "outputStatistics"),
    *("dataQualityAssertions", "lifecycleStateChange", "sql", "errorMessage"),
}
FAILING = "{table_name: failing, sources: [{origem: a, sql: 'select 1 / 0 as n'}]}"


def make_events(binaries: Path, scratch: Path) -> list[Any]:
    def ticklake(*arguments: str | Path, exits: int = 0) -> None:
        command = [binaries / "ticklake", *arguments]
        done = subprocess.run(command, cwd=scratch, env={}, capture_output=True, check=False)
        if done.returncode != exits:
            sys.exit(f"error: {arguments} exited with {done.returncode}: {done.stderr.decode()}")

    generate = [binaries / "hotel-ticks", "--out", scratch, "--deltas", "1", "--bookings", "300"]
    subprocess.run([str(part) for part in generate], check=True, capture_output=True)
    definition = scratch / "definition"
    shutil.copytree(tools.ROOT / "examples/hotel/definition", definition)
    ticklake("deploy", definition)
    ticklake("run", *sorted(scratch.glob("*.zip")))

    (scratch / "reservas.csv").write_text("no_key\n1\n")
    ticklake("pack", "reservas.csv", "-o", "rejected.zip")
    ticklake("run", "rejected.zip", exits=1)

    contract = definition / "contracts/quartos.yml"
    renamed = "table_name: unidades\nprevious_names: [quartos]"
    contract.write_text(contract.read_text().replace("table_name: quartos", renamed))
    (definition / "gold/failing.yml").write_text(FAILING)
    ticklake("deploy", definition)
    ticklake("run", exits=1)
    files = sorted(scratch.glob("lake/*/*/control/openlineage/*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def formats() -> FormatChecker:
    """jsonschema passes any date-time or URI unless further packages are installed."""
    checker = FormatChecker(["uuid"])
    checker.checks("date-time", ValueError)(lambda text: bool(datetime.fromisoformat(text).tzinfo))
    checker.checks("uri")(lambda text: bool(re.fullmatch(r"[a-z][a-z0-9+.-]*:[!-~]+", text)))
    return checker


def facets(event: Any) -> Iterator[tuple[str, Any]]:
    for holder in [event["run"], event["job"], *event["inputs"], *event["outputs"]]:
        for kind in ("facets", "inputFacets", "outputFacets"):
            yield from holder.get(kind, {}).items()


def main(schema_dir: Path, binaries: Path) -> None:
    schemas = [json.loads(file.read_text()) for file in schema_dir.rglob("*.json")]
    registry = Registry().with_resources((s["$id"], Resource.from_contents(s)) for s in schemas)
    checker, seen = formats(), Counter[str]()

    def validate(instance: Any, url: str) -> None:
        validator = Draft202012Validator({"$ref": url}, registry=registry, format_checker=checker)
        validator.validate(instance)

    with tempfile.TemporaryDirectory() as scratch:
        events = make_events(binaries.resolve(), Path(scratch))
    for event in events:
        validate(event, event["schemaURL"].partition("#")[0])
        seen[event["eventType"]] += 1
        for name, facet in facets(event):
            validate(facet, facet["_schemaURL"])
            # A facet's schema also says under which key it belongs.
            keys = registry.contents(facet["_schemaURL"].partition("#")[0]).get(
                "properties", [name]
            )
            if name not in keys:
                sys.exit(f"error: the facet {name} belongs under {list(keys)}")
            seen[name] += 1
    if missing := EXPECTED - set(seen):
        sys.exit(f"error: no event has {sorted(missing)}")
    print(f"{len(events)} events are valid:", dict(seen))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
