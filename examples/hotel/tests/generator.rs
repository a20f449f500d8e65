//! The generator keeps the promises that the demo relies on.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Cursor;
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use hotel_ticks::{Tick, ticks};
use ticklake_core::Mode;
use ticklake_core::ticks::archive::Archive;
use ticklake_definition::Bundle;

fn some(seed: u64, bookings: u32) -> Vec<Tick> {
    ticks(seed, bookings).take(3).map(Result::unwrap).collect()
}

fn rows(tick: &Tick, table: &str) -> Vec<BTreeMap<String, String>> {
    let batch: &RecordBatch = &tick.tables.iter().find(|(name, _)| *name == table).unwrap().1;
    let cells = |row| {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        columns.map(|(f, c)| (f.name().clone(), array_value_to_string(c, row).unwrap())).collect()
    };
    (0..batch.num_rows()).map(cells).collect()
}

#[test]
fn a_seed_always_gives_the_same_bytes_and_another_seed_others() {
    let bytes = |seed| some(seed, 200).iter().map(|t| t.to_zip().unwrap()).collect::<Vec<_>>();
    assert!(bytes(1) == bytes(1));
    assert!(bytes(1) != bytes(2));
}

#[test]
fn ticks_are_a_snapshot_then_hourly_deltas_whatever_the_size() {
    for bookings in [1, 200] {
        let read = |tick: &Tick| {
            let (archive, _) = Archive::read(Cursor::new(tick.to_zip().unwrap())).unwrap();
            assert_eq!(archive.entries.len(), tick.tables.len());
            (archive.manifest.tick_id.unwrap().to_string(), archive.manifest.mode)
        };
        let expected = [
            ("20260508T120000__hotel000".to_owned(), Mode::Full),
            ("20260508T130000__hotel001".to_owned(), Mode::Delta),
            ("20260508T140000__hotel002".to_owned(), Mode::Delta),
        ];
        assert_eq!(some(1, bookings).iter().map(read).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn the_snapshot_has_exactly_the_tables_and_columns_of_the_contracts() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("definition");
    let (_, definition) = Bundle::read_dir(&folder).unwrap().variants().unwrap().remove(0);
    let declared: BTreeMap<_, Vec<_>> = (definition.contracts.iter())
        .map(|(table, c)| (table.as_str(), c.columns.iter().map(|c| &c.name).collect()))
        .collect();
    let snapshot = some(1, 200).remove(0);
    let mut sent: BTreeMap<_, Vec<_>> = (snapshot.tables.iter())
        .map(|(table, b)| (*table, b.schema_ref().fields().iter().map(|f| f.name()).collect()))
        .collect();
    // A dropped column is sent, and is not among those that its contract gives the tables.
    let guests = sent.get_mut("hospedes").unwrap();
    assert_eq!(guests.remove(3), "senha_wifi");
    assert_eq!(sent, declared);
}

#[test]
fn a_delta_has_inserts_updates_deletes_resends_and_bad_rows() {
    let ticks = some(1, 500);
    let [snapshot, first, second] = [0, 1, 2].map(|at| rows(&ticks[at], "reservas"));
    let ops: BTreeSet<_> = first.iter().map(|row| row["op"].as_str()).collect();
    assert_eq!(ops, BTreeSet::from(["D", "I", "U"]));
    assert!(second.iter().any(|row| first.contains(row)));

    let backwards = |row: &&BTreeMap<String, String>| row["data_checkout"] < row["data_checkin"];
    assert_eq!(snapshot.iter().filter(backwards).count(), 0);
    assert_eq!(first.iter().filter(backwards).count(), 1);
    assert!(rows(&ticks[1], "reservas_ota").iter().any(|row| row["valor_bruto"] == "sob consulta"));
}
