//! Random ticks, and the definitions that they are loaded under. [`super::oracle`] says what the
//! tables should hold after them.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::json;
use ticklake_context::FileSizes;
use ticklake_core::Mode;

use super::{Tick, World, batch, longs, parquet, texts};

/// `t` has a key and a watermark, `k` a composite key and no watermark, `n` no key.
pub const TABLES: [&str; 3] = ["t", "k", "n"];
pub const VARIANTS: usize = 6;
/// These have a `card`, a `mail` and a `name` in every row, with texts that [`planted`] gives.
pub const PERSONAL_TABLES: [&str; 2] = ["t", "n"];
const TOTALS: &str = "select t.v, count(*) as pairs, max(n.w) as heaviest \
    from silver.t as t join silver.n as n on t.id = n.id group by t.v";
const LABELS: &str = "select g.label, count(*) as members, sum(t.w) as weight \
    from gold.g as g left join gold.weights as t on t.id = g.id group by g.label";
/// These rules always hold, so a table that fails one was tested against the wrong rows.
const WEIGHTS: &str = "view: true\nsql: select id, w from silver.t\nprimary_key: id";
const UNIQUE: &str =
    "quality: [{name: once, unique: v}, {name: known, column: v, references: gold.g.v}]";
const DAMAGED: &str = "z.parquet";

#[derive(Clone, Debug)]
pub struct Row {
    pub id: Option<i64>,
    pub w: Option<i64>,
    pub v: Option<&'static str>,
    pub op: &'static str,
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub tick: Tick,
    /// Whether it has a damaged file, and so must leave no row anywhere.
    pub damaged: bool,
    /// Whether it is to stay out of bronze for another reason, and which.
    pub absence: Option<Absence>,
    /// Its rows' numbers depend on whether it was loaded before an erasure or after.
    pub renumbered: bool,
    /// Table, path and rows.
    pub files: Vec<(&'static str, String, Vec<Row>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Absence {
    /// It passes a limit, and nobody has forced it.
    Held,
    Undone,
    /// It is a part of a snapshot that is never completed.
    Incomplete,
}

impl Sample {
    pub fn is_loaded(&self) -> bool {
        !self.damaged && self.absence.is_none()
    }

    pub fn is_split(&self) -> bool {
        self.tick.continues.is_some() || !self.tick.total_rows.is_null()
    }

    /// Without its damaged file.
    pub fn mended(&self) -> Self {
        let mut mended = Self { damaged: false, ..self.clone() };
        mended.tick.files.retain(|(path, _)| path != DAMAGED);
        mended
    }

    /// Takes a key's rows out of what the tables should hold, and not out of the tick.
    pub fn erase(&mut self, table: &str, id: i64) {
        for (_, _, rows) in self.files.iter_mut().filter(|file| file.0 == table) {
            self.renumbered |= rows.iter().any(|row| row.id == Some(id));
            rows.retain(|row| row.id != Some(id));
        }
    }
}

/// Files so small that a few dozen rows split, join, copy and compact them.
pub fn sizes(rng: &mut StdRng) -> FileSizes {
    let file_rows = *[8, 16, 32].choose(rng).unwrap();
    let copy_rows = rng.random_range(1..6);
    // Mostly, gold is refreshed from the changes whatever that costs.
    let incremental_bytes = [0, 0, 0, 1, 20_000][copy_rows - 1];
    FileSizes { file_rows, copy_rows, merge_files: rng.random_range(2..5), incremental_bytes }
}

/// The variants differ in what they quarantine, how they map, whether `t` keeps its history,
/// whether gold is enriched, and whether columns are protected.
pub fn definition(variant: usize) -> Vec<(&'static str, String)> {
    let columns = "{name: id, type: long}, {name: w, type: long}, {name: v, type: string}, {name: op, type: string}";
    let [card, mail] =
        if protects(variant) { ["protect: drop", "protect: hash"] } else { ["", ""] };
    let schema = format!(
        "schema: [{columns}, {{name: card, {card}}}, {{name: mail, {mail}}}, {{name: name, personal: true}}]"
    );
    let rules = format!(
        "quality: [{{name: fine, check: \"v <> '{}'\"}}]\nsilver:\n  deleted_when: \"op = 'D'\"",
        refused(variant)
    );
    let sources = TABLES
        .map(|table| format!("{{origem: {table}, sql: \"select id, v from silver.{table}\"}}"))
        .join(", ");
    let enrichments = match variant {
        1 => "",
        _ => {
            "enrichments: [{step: peers, sql: \"select *, count(*) over (partition by label) as peers from this\"}]"
        }
    };
    vec![
        (
            "contracts/t.yml",
            format!(
                "table_name: t\nprimary_key: [id]\nincremental: {{watermark_column: w}}\n{schema}\n{rules}\n  history: {}",
                keeps_history(variant)
            ),
        ),
        ("contracts/k.yml", "table_name: k\nprimary_key: [id, op]".into()),
        (
            "contracts/h.yml",
            format!(
                "table_name: h\nschema: [{columns}]\nlimits: {{max_quarantined: 0}}\nprimary_key: [id]"
            ),
        ),
        ("contracts/n.yml", format!("table_name: n\n{schema}\n{rules}")),
        (
            "gold/g.yml",
            format!(
                "table_name: g\nsources: [{sources}]\nmappings: [{{file: m.csv, match: {{v: v}}, add: {{label: none}}}}]\n{enrichments}"
            ),
        ),
        (
            "gold/totals.yml",
            format!("table_name: totals\n{UNIQUE}\nsources: [{{origem: all, sql: \"{TOTALS}\"}}]"),
        ),
        (
            "gold/labels.yml",
            format!("table_name: labels\nsources: [{{origem: all, sql: \"{LABELS}\"}}]"),
        ),
        ("gold/weights.yml", format!("table_name: weights\n{WEIGHTS}")),
        ("mappings/m.csv", format!("v|label\nA|first{variant}\n")),
    ]
}

pub async fn deploy(world: &World, variant: usize) -> ticklake_core::Result<u64> {
    let files = definition(variant);
    world.deploy(&files.iter().map(|(path, text)| (*path, text.as_str())).collect::<Vec<_>>()).await
}

pub fn protects(variant: usize) -> bool {
    variant >= 3
}

pub fn keeps_history(variant: usize) -> bool {
    variant.is_multiple_of(3)
}

/// The text in one of the personal columns. Without an `id`, how all of a table's texts start.
pub fn planted(column: &str, table: &str, id: Option<i64>) -> String {
    format!("planted-{column}-{table}-{}", id.map_or(String::new(), |id| format!("{id}!")))
}

/// The value of `v` that sends a row to quarantine.
pub fn refused(variant: usize) -> &'static str {
    if variant == 2 { "b" } else { "bad" }
}

/// `count` ticks in id order. Later ones often repeat earlier files, as a lookback does.
pub fn samples(rng: &mut StdRng, count: usize) -> Vec<Sample> {
    let keys = *[4, 20, 120].choose(rng).unwrap();
    let order = *[KeyOrder::Ascending, KeyOrder::Scattered].choose(rng).unwrap();
    let mut samples: Vec<Sample> = Vec::new();
    for number in 0..count {
        let mut files = Vec::new();
        for table in TABLES {
            for part in 0..*[0, 1, 1, 1, 2].choose(rng).unwrap() {
                let earlier: Vec<_> = samples
                    .iter()
                    .flat_map(|sample| &sample.files)
                    .filter(|file| file.0 == table)
                    .collect();
                let repeated =
                    earlier.choose(rng).filter(|_| rng.random_bool(0.3)).map(|file| file.2.clone());
                files.push((
                    table,
                    format!("{table}__{part}.parquet"),
                    repeated.unwrap_or_else(|| random_rows(rng, keys, order)),
                ));
            }
        }
        let mut tick = if rng.random_bool(0.2) { Tick::full(number) } else { Tick::delta(number) };
        tick.id = format!("20260508T0000{number:02}__t").parse().unwrap();
        for (table, path, rows) in &files {
            tick = tick.with_file(path, file(table, rows, *[3, 10, 100].choose(rng).unwrap()));
        }
        let damaged = rng.random_bool(0.12);
        if damaged {
            tick = tick.with_file(DAMAGED, b"PAR1 cut short".to_vec());
        }
        samples.push(Sample { tick, damaged, absence: None, renumbered: false, files });
    }
    samples
}

/// Makes some of the ticks pass a limit, and some pairs a split snapshot. The last may never be completed.
pub fn add_accidents(rng: &mut StdRng, samples: &mut [Sample]) {
    for at in 0..samples.len() {
        let (sample, later) = samples[at..].split_first_mut().unwrap();
        if sample.damaged || sample.is_split() {
            continue;
        }
        let rows_of_t = |sample: &Sample| -> usize {
            sample.files.iter().filter(|file| file.0 == "t").map(|file| file.2.len()).sum()
        };
        let has_t = sample.files.iter().any(|file| file.0 == "t");
        match (rng.random_range(0..10), later.first_mut()) {
            (0 | 1, _) => {
                let keyless = vec![Row { id: None, w: Some(at as i64), v: None, op: "U" }];
                sample.tick.files.push(("h.parquet".into(), file("h", &keyless, 1)));
                sample.files.push(("h", "h.parquet".into(), keyless));
                sample.absence = Some(Absence::Held);
            }
            (2..5, Some(part)) if has_t && !part.damaged => {
                sample.tick.mode = Mode::Full;
                sample.tick.total_rows = json!({"t": rows_of_t(sample) + rows_of_t(part)});
                part.tick.mode = Mode::Delta;
                part.tick.continues = Some(sample.tick.id.clone());
            }
            (2, None) if has_t => {
                sample.tick.mode = Mode::Full;
                sample.tick.total_rows = json!({"t": rows_of_t(sample) + 1});
                sample.absence = Some(Absence::Incomplete);
            }
            _ => {}
        }
    }
}

/// Two ticks that between them create tables, update, delete and quarantine.
pub fn two_ticks() -> Vec<Sample> {
    let row = |id, w, v, op| Row { id: Some(id), w: Some(w), v: Some(v), op };
    let ticks = [
        vec![row(1, 1, "a", "U"), row(2, 1, "c", "U")],
        vec![row(1, 2, "c", "U"), row(2, 2, "c", "D"), row(3, 1, "bad", "U")],
    ];
    let sample = |(number, rows): (usize, Vec<Row>)| {
        let tick = Tick::delta(number).with_file("t.parquet", file("t", &rows, 100));
        Sample {
            tick,
            damaged: false,
            absence: None,
            renumbered: false,
            files: vec![("t", "t.parquet".into(), rows)],
        }
    };
    ticks.into_iter().enumerate().map(sample).collect()
}

fn file(table: &str, rows: &[Row], group_rows: usize) -> Vec<u8> {
    let mut columns = vec![
        ("id", longs(rows.iter().map(|row| row.id))),
        ("w", longs(rows.iter().map(|row| row.w))),
        ("v", texts(rows.iter().map(|row| row.v))),
        ("op", texts(rows.iter().map(|row| row.op))),
    ];
    for column in ["card", "mail", "name"].into_iter().filter(|_| PERSONAL_TABLES.contains(&table))
    {
        let values = Vec::from_iter(rows.iter().map(|row| planted(column, table, row.id)));
        columns.push((column, texts(values.iter().map(String::as_str))));
    }
    parquet(&batch(columns), group_rows)
}

/// How the keys of rows that were made one after another compare.
#[derive(Clone, Copy)]
enum KeyOrder {
    Ascending,
    /// As UUIDs do.
    Scattered,
}

impl KeyOrder {
    /// No two numbers below 151 get one key.
    fn key(self, number: i64) -> i64 {
        match self {
            Self::Ascending => number,
            Self::Scattered => number * 89 % 151,
        }
    }
}

fn random_rows(rng: &mut StdRng, keys: i64, order: KeyOrder) -> Vec<Row> {
    let count = *[0, 1, 3, 8, 30].choose(rng).unwrap();
    let start = rng.random_range(0..keys);
    // An extract that repeats no key, and has no bad row, is what silver copies whole.
    let ordered = rng.random_bool(0.5);
    let clean = rng.random_bool(0.5);
    let row = |at| Row {
        id: (clean || rng.random_bool(0.95))
            .then(|| order.key(if ordered { start + at } else { rng.random_range(0..keys) })),
        w: rng.random_bool(0.8).then(|| rng.random_range(0..3)),
        v: *[Some("a"), Some("c"), None, Some("b"), Some("bad")][..if clean { 3 } else { 5 }]
            .choose(rng)
            .unwrap(),
        op: if clean || rng.random_bool(0.7) { "U" } else { "D" },
    };
    (0..count).map(row).collect()
}
