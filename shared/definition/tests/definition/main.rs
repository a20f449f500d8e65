//! Definitions as users write them, through the crate's public API.

mod contracts;
mod deployment;
mod folders;
mod gold;
mod mappings;
mod mutations;
mod overlays;
mod releases;
mod types;

use std::path::Path;
use std::sync::Arc;

use ticklake_definition::{Bundle, Contract, Definition};

fn bundle(files: &[(&str, &str)]) -> Bundle {
    Bundle::from_files(files.iter().copied())
}

#[track_caller]
fn valid(files: &[(&str, &str)]) -> Definition {
    bundle(files).definition(None).unwrap_or_else(|problems| panic!("{problems}"))
}

/// Every problem of every variant, one a line.
#[track_caller]
fn problems(files: &[(&str, &str)]) -> Vec<String> {
    bundle(files).variants().expect_err("it is refused").iter().map(ToString::to_string).collect()
}

fn only_contract(definition: Definition) -> Arc<Contract> {
    assert_eq!(definition.contracts.len(), 1);
    definition.contracts.into_values().next().unwrap()
}

/// Asserts that there is one problem, and that it has each of `parts`.
#[track_caller]
fn assert_one(problems: &[String], parts: &[&str]) {
    assert_eq!(problems.len(), 1, "{problems:#?}");
    assert!(
        parts.iter().all(|part| problems[0].contains(part)),
        "{} lacks one of {parts:?}",
        problems[0]
    );
}

fn write(folder: &Path, path: &str, content: impl AsRef<[u8]>) {
    let path = folder.join(path);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

const CONTRACT: &str = r#"table_name: Reservas
description: Bookings.
source: {system: neon_postgresql, table: public.reservas, timezone: America/Sao_Paulo}
landing: {path: landing/reservas, file_format: parquet, retention_days: 15}
bronze: {full_name: hotelaria_dev.bronze.reservas, load_mode: append_only}
incremental: {enabled: true, watermark_column: UPDATE_DATE, lookback_minutes: 1440}
primary_key: [nº reserva]
schema:
  - {name: Nº Reserva, type: long, nullable: false, description: The key.}
  - {name: valor_total, type: "decimal(18,2)", previous_names: [valor]}
  - {name: update_date}
quality:
  - {name: positivo, check: "valor_total >= 0", description: No refunds.}
  - {name: datado, check: update_date is not null, on_fail: reject}
silver:
  columns: {dobro: "valor_total * 2", VALOR_TOTAL: abs(valor_total)}
  deleted_when: "op = 'D'"
  history: true
"#;

const GOLD: &str = r#"table_name: fato
schema: [{name: receita, type: double}]
sources:
  - {origem: direto, sql: "select * from silver.reservas"}
  - {origem: [01, no], step: outros, sql_file: outros.sql}
mappings:
  - file: mapa.csv
    match: {estado: NOME}
    add: {regiao: 0, uf: null}
enrichments:
  - {step: ranking, sql: "select *, rank() over (order by receita) as posicao from this"}
"#;

/// A definition that uses every key.
const WHOLE: [(&str, &str); 5] = [
    ("contracts/reservas.yml", CONTRACT),
    ("gold/fato.yaml", GOLD),
    ("gold/outros.sql", "select 1\n"),
    ("mappings/Mapa.csv", "uf|nome|regiao\nSP|São Paulo|Sudeste\nPA|Pará|\n"),
    ("pipeline.yml", "description: Hotels.\n"),
];
