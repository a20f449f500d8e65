//! What every table should hold, worked out from the generated ticks alone.

use std::collections::BTreeMap;

use ticklake_core::{Mode, TickId};

use super::model::{Row, Sample, TABLES, keeps_history, refused};
use super::{World, rows};

/// How the lake differs from what it should be.
pub type Violation = String;

/// Holds every table to a recomputation from the `admitted` ticks.
pub async fn check_tables(
    world: &World,
    admitted: &[Sample],
    variant: usize,
) -> Result<(), Violation> {
    let oracle = Oracle {
        world,
        loaded: admitted.iter().filter(|sample| sample.is_loaded()).collect(),
        variant,
        numbered: admitted.iter().all(|sample| !sample.renumbered),
    };
    let mut silver = BTreeMap::new();
    for table in TABLES {
        silver.insert(table, oracle.check_source_table(table).await?);
    }
    oracle.check_union(&silver).await?;
    oracle.check_labels(&silver).await?;
    oracle.check_totals(&silver["t"], &silver["n"]).await?;
    oracle.check_processed_files().await
}

/// A row, and where it was uploaded.
#[derive(Clone, Copy)]
struct Delivered<'a> {
    row: &'a Row,
    tick: &'a TickId,
    path: &'a str,
    number: usize,
}

struct Oracle<'a> {
    world: &'a World,
    loaded: Vec<&'a Sample>,
    variant: usize,
    /// Whether the rows' numbers in their files are known.
    numbered: bool,
}

impl<'a> Oracle<'a> {
    /// Checks the table in bronze, silver and quarantine, and returns silver's rows.
    async fn check_source_table(&self, table: &str) -> Result<Vec<&'a Row>, Violation> {
        let must_exist = self.ticks_carrying(table).next().is_some();
        let traced_columns = self.traced_columns();
        let bronze = self.bronze(table);
        let traced: Vec<_> = bronze.iter().map(|row| self.traced(row)).collect();
        self.compare(&format!("bronze.{table}"), &traced_columns, traced.clone(), must_exist)
            .await?;

        let fulls = self.ticks_carrying(table).filter(|sample| sample.tick.mode == Mode::Full);
        let newest_full = fulls.map(|sample| &sample.tick.id).max();
        let mut valid = Vec::new();
        let mut quarantine = Vec::new();
        for delivered in bronze.into_iter().filter(|row| Some(row.tick) >= newest_full) {
            match self.failed_checks(table, delivered.row).as_str() {
                "" => valid.push(delivered),
                checks => quarantine.push(format!("{}|{checks}", self.traced(&delivered))),
            }
        }
        let columns = format!("{traced_columns} _metadata_failed_rules");
        self.compare(&format!("quarantine.{table}"), &columns, quarantine, must_exist).await?;

        let silver = winners(table, valid);
        let name = format!("silver.{table}");
        let values: Vec<_> = silver.iter().map(|row| values(row)).collect();
        self.compare(&name, "id w v op", values.clone(), must_exist).await?;
        // A re-send leaves no trace, so silver may name any tick that delivered its row.
        for row in self.world.rows_if_exists(&name, &traced_columns).await.unwrap_or_default() {
            if !traced.contains(&row) {
                return Err(format!("{name} has {row}, which no tick delivered"));
            }
        }
        if table == "t" && keeps_history(self.variant) && must_exist {
            self.check_history(values).await?;
        }
        Ok(silver)
    }

    fn ticks_carrying(&self, table: &str) -> impl Iterator<Item = &'a Sample> {
        let carries = move |sample: &&Sample| sample.files.iter().any(|file| file.0 == table);
        self.loaded.iter().copied().filter(carries)
    }

    fn bronze(&self, table: &str) -> Vec<Delivered<'a>> {
        let mut bronze = Vec::new();
        for sample in self.ticks_carrying(table) {
            let tick = &sample.tick.id;
            for (_, path, rows) in sample.files.iter().filter(|file| file.0 == table) {
                let delivered = |(number, row)| Delivered { row, tick, path, number };
                bronze.extend(rows.iter().enumerate().map(delivered));
            }
        }
        bronze
    }

    /// As `_metadata_failed_rules` gives them.
    fn failed_checks(&self, table: &str, row: &Row) -> String {
        let mut failed = Vec::new();
        if table != "k" && row.op != "D" && row.v == Some(refused(self.variant)) {
            failed.push("fine");
        }
        if table != "n" && row.id.is_none() {
            failed.push("primary_key");
        }
        failed.join(",")
    }

    async fn check_history(&self, silver: Vec<String>) -> Result<(), Violation> {
        let versions = self.world.rows_if_exists("silver.t_history", "id w v op is_current").await;
        let versions = versions.ok_or("silver.t_history does not exist")?;
        let current = rows(versions.iter().filter_map(|row| row.strip_suffix("|true")));
        same("the current rows of silver.t_history", current, silver)
    }

    fn label(&self, row: &Row) -> String {
        if row.v == Some("a") { format!("first{}", self.variant) } else { "none".into() }
    }

    /// `gold.labels` counts each label's rows of `gold.g`, and adds up the `w` that `t` has for their ids.
    async fn check_labels(&self, silver: &BTreeMap<&str, Vec<&Row>>) -> Result<(), Violation> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for row in silver.values().flatten() {
            let in_t = silver["t"].iter().find(|other| other.id == row.id);
            groups.entry(self.label(row)).or_default().push(in_t.and_then(|other| other.w));
        }
        let line = |(label, weights): (_, Vec<Option<i64>>)| {
            let weight = weights.iter().flatten().copied().reduce(|sum, next| sum + next);
            format!("{label}|{}|{}", weights.len(), text(weight))
        };
        let expected = groups.into_iter().map(line).collect();
        self.compare("gold.labels", "label members weight", expected, false).await
    }

    /// `gold.g` unites the three tables, maps `v` to a label, and may count each label's rows.
    async fn check_union(&self, silver: &BTreeMap<&str, Vec<&Row>>) -> Result<(), Violation> {
        let label = |row: &Row| self.label(row);
        let is_enriched = self.variant != 1;
        let mut expected = Vec::new();
        for (origem, rows) in silver {
            for row in rows {
                let mut line = format!("{origem}|{}|{}|{}", text(row.id), text(row.v), label(row));
                if is_enriched {
                    let peers = silver.values().flatten().filter(|peer| label(peer) == label(row));
                    line += &format!("|{}", peers.count());
                }
                expected.push(line);
            }
        }
        let columns = if is_enriched { "origem id v label peers" } else { "origem id v label" };
        self.compare("gold.g", columns, expected, false).await
    }

    /// `gold.totals` joins `t` to `n` by `id`, and groups by `t.v`.
    async fn check_totals(&self, t: &[&Row], n: &[&Row]) -> Result<(), Violation> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for left in t {
            for right in n.iter().filter(|right| right.id == left.id) {
                groups.entry(left.v).or_default().push(right.w);
            }
        }
        let line = |(v, weights): (_, Vec<Option<i64>>)| {
            format!("{}|{}|{}", text(v), weights.len(), text(weights.iter().flatten().max()))
        };
        let expected = groups.into_iter().map(line).collect();
        self.compare("gold.totals", "v pairs heaviest", expected, false).await
    }

    async fn check_processed_files(&self) -> Result<(), Violation> {
        let mut expected = Vec::new();
        for Sample { tick, files, .. } in &self.loaded {
            expected.extend(files.iter().map(|(_, path, _)| format!("{}|{path}", tick.id)));
        }
        let columns = "ingestion_id source_file_name";
        self.compare("control.processed_files", columns, expected, false).await
    }

    /// A table may be missing only if it should have no rows, and not `must_exist`.
    async fn compare(
        &self,
        table: &str,
        columns: &str,
        expected: Vec<String>,
        must_exist: bool,
    ) -> Result<(), Violation> {
        match self.world.rows_if_exists(table, columns).await {
            Some(found) => same(table, found, expected),
            None if must_exist || !expected.is_empty() => Err(format!("{table} is missing")),
            None => Ok(()),
        }
    }

    fn traced_columns(&self) -> String {
        let number = if self.numbered { " _metadata_source_row" } else { "" };
        format!("id w v op _metadata_tick_id _metadata_source_file{number}")
    }

    fn traced(&self, Delivered { row, tick, path, number }: &Delivered) -> String {
        let number = if self.numbered { format!("|{number}") } else { String::new() };
        format!("{}|{tick}|{path}{number}", values(row))
    }
}

/// The rows that silver keeps of the `valid` ones.
fn winners<'a>(table: &str, mut valid: Vec<Delivered<'a>>) -> Vec<&'a Row> {
    let watermark = |row: &Row| row.w.filter(|_| table == "t");
    // A delete without a watermark takes away all of its key's rows that were uploaded before it.
    let place = |one: &Delivered<'a>| (one.tick, one.path, one.number);
    let is_bare_delete =
        |one: &&Delivered| table == "t" && one.row.op == "D" && one.row.w.is_none();
    let bare_deletes: Vec<_> = valid.iter().filter(is_bare_delete).copied().collect();
    valid.retain(|one| {
        !bare_deletes.iter().any(|delete| delete.row.id == one.row.id && place(delete) > place(one))
    });
    valid.sort_by_key(|one| (watermark(one.row), one.tick, one.path, one.number));
    let mut newest = BTreeMap::new();
    for (position, Delivered { row, .. }) in valid.into_iter().enumerate() {
        let key = match table {
            "t" => text(row.id),
            "k" => text(row.id) + row.op,
            _ => position.to_string(),
        };
        newest.insert(key, row);
    }
    newest.into_values().filter(|row| table == "k" || row.op != "D").collect()
}

fn same(what: &str, found: Vec<String>, expected: Vec<String>) -> Result<(), Violation> {
    let expected = rows(expected);
    if found == expected {
        return Ok(());
    }
    Err(format!("{what} has {found:?}, and should have {expected:?}"))
}

fn values(row: &Row) -> String {
    format!("{}|{}|{}|{}", text(row.id), text(row.w), text(row.v), row.op)
}

fn text(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
