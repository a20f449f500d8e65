//! Every key of the lake, relative to its root. No other module spells one.

use std::fmt;

use object_store::path::Path;

use crate::model::provenance::Origin;
use crate::model::table_id::{Layer, TableId};
use crate::{OrgId, PinName, PipelineName, Scope, Stage, TableName, TickId};

const PENDING: &str = "_pending";
const OUTBOX: &str = "_outbox";
const INCOMING: &str = "incoming";

fn under(scope: &Scope, rest: impl fmt::Display) -> Path {
    Path::from(format!("{scope}/{rest}"))
}

pub fn scope(scope: &Scope) -> Path {
    under(scope, "")
}

/// The format in which the record at `key` is written. It is raised only for the kinds that an
/// earlier release would misread, so that a function which is not replaced yet can read the rest.
pub fn format_of(key: &Path) -> u32 {
    let parts: Vec<&str> = key.as_ref().split('/').collect();
    match parts[..] {
        [_, _, "control", "journal", _, _] => 2,
        [_, _, "control", "erasures", _] => 2,
        [_, _, "control", "sources", "extract.json"] => 2,
        [_, _, "control", "sources", "extract", _] => 2,
        _ => 1,
    }
}

/// Whether the object at `key`, once it exists, says the same until it is deleted. An erasure only
/// takes values out of records that no worker follows any more.
pub(crate) fn is_written_once(key: &Path) -> bool {
    let parts: Vec<&str> = key.as_ref().split('/').collect();
    match parts[..] {
        [_, _, "control", "journal", _, _] => true,
        [_, _, "control", "lineage" | "ticks" | "outcomes", _] => true,
        [.., name] => is_reserved(key) && name.starts_with("part-"),
        [] => false,
    }
}

/// Whether a key lies in the scope's own folder.
pub fn owns(scope: &Scope, key: &Path) -> bool {
    key.prefix_matches(&under(scope, ""))
}

/// The record that marks a lake and proves that its store refuses a second creation.
pub fn lake_marker() -> Path {
    Path::from("_lake.json")
}

/// The record that the lake has a secret.
pub fn secret_check() -> Path {
    Path::from("_secret_check.json")
}

/// The record that names the secret in Secrets Manager.
pub fn secret_location() -> Path {
    Path::from("_secret_location.json")
}

/// The secret of a lake that has no such record.
pub fn secret_file() -> Path {
    Path::from("_secrets/lake.key")
}

/// The name under which ticklake itself stores a tick's ZIP.
pub fn zip_name(tick: &TickId) -> String {
    format!("{tick}.zip")
}

pub fn incoming_zips(scope: &Scope) -> Path {
    under(scope, INCOMING)
}

pub fn incoming(scope: &Scope, zip_name: &str) -> Path {
    under(scope, format_args!("{INCOMING}/{zip_name}"))
}

/// The scope and tick of a key in an `incoming` folder, or `None` for any other key.
pub fn parse_incoming(key: &Path) -> Option<(Scope, TickId)> {
    let parts: Vec<&str> = key.as_ref().split('/').collect();
    let [org, pipeline, INCOMING, name] = parts[..] else { return None };
    Some((Scope::new(org, pipeline).ok()?, TickId::from_file_name(name)?))
}

/// Where a large ZIP is uploaded before it is known to be a tick.
pub fn upload(scope: &Scope, id: uuid::Uuid) -> Path {
    uploads(scope).join(id.to_string())
}

pub fn uploads(scope: &Scope) -> Path {
    under(scope, "control/uploads")
}

/// Within a scope's. A folder called `reference` there may be a landing folder.
fn folder_of(layer: Layer) -> &'static str {
    if layer == Layer::Reference { "control/reference" } else { layer.as_str() }
}

pub fn layer(scope: &Scope, layer: Layer) -> Path {
    under(scope, folder_of(layer))
}

pub fn table(scope: &Scope, table: &TableId) -> Path {
    under(scope, format_args!("{}/{}", folder_of(table.layer), table.name))
}

/// Files that a stage keeps beside a table, out of reach of its readers and of a Delta vacuum.
pub fn table_state(scope: &Scope, table: &TableId) -> Path {
    under(scope, format_args!("control/state/{}/{}", table.layer.as_str(), table.name))
}

/// The state folders of a layer's tables.
pub fn layer_state(scope: &Scope, layer: Layer) -> Path {
    under(scope, format_args!("control/state/{}", layer.as_str()))
}

pub fn tick_records(scope: &Scope) -> Path {
    under(scope, "control/ticks")
}

pub fn tick_record(scope: &Scope, tick: &TickId) -> Path {
    tick_records(scope).join(format!("{tick}.json"))
}

pub fn parse_tick_record(key: &Path) -> Option<TickId> {
    key.filename()?.strip_suffix(".json")?.parse().ok()
}

pub fn tick_outcome(scope: &Scope, tick: &TickId) -> Path {
    under(scope, format_args!("control/outcomes/{tick}.json"))
}

/// The record of a tick's arrival (0), or of one of its retries.
pub fn attempt_record(scope: &Scope, tick: &TickId, retry: u32) -> Path {
    match retry {
        0 => tick_record(scope, tick),
        _ => under(scope, format_args!("control/retries/{tick}.{retry}.json")),
    }
}

pub fn attempt_outcome(scope: &Scope, tick: &TickId, retry: u32) -> Path {
    match retry {
        0 => tick_outcome(scope, tick),
        _ => under(scope, format_args!("control/outcomes/{tick}.{retry}.json")),
    }
}

/// The outcome that takes the place of an attempt's own, once an operator has undone it.
pub fn attempt_undo(scope: &Scope, tick: &TickId, retry: u32) -> Path {
    under(scope, format_args!("control/outcomes/{tick}.{retry}.undone.json"))
}

/// What is kept of a ZIP that has expired, by which its replay is still recognised.
pub fn expired_zip(scope: &Scope, tick: &TickId) -> Path {
    under(scope, format_args!("control/outcomes/{tick}.expired.json"))
}

pub fn outcomes(scope: &Scope) -> Path {
    under(scope, "control/outcomes")
}

/// The ZIPs that operators gave in place of ticks' own.
pub fn corrected_zips(scope: &Scope) -> Path {
    under(scope, "control/corrected")
}

pub fn corrected_zip(scope: &Scope, zip_name: &str) -> Path {
    corrected_zips(scope).join(zip_name)
}

pub fn corrected_zip_name(tick: &TickId, id: uuid::Uuid) -> String {
    format!("{tick}.{}.zip", id.simple())
}

/// The tick of a ZIP in either folder.
pub fn parse_zip(key: &Path) -> Option<TickId> {
    let name = key.filename()?;
    TickId::from_file_name(name).or_else(|| name.split('.').next()?.parse().ok())
}

/// Empty unless a key was erased, or a column protected.
pub fn erasure_records(scope: &Scope) -> Path {
    under(scope, "control/erasures")
}

/// The note that a column has been protected.
pub fn protection_note(scope: &Scope) -> Path {
    under(scope, "control/erasures/protected.json")
}

/// The secret under which erased keys are hashed.
pub fn erasure_secret(scope: &Scope) -> Path {
    under(scope, "control/erasures/secret.json")
}

/// A list of erasures, under its digest. A bronze entry names the one in force.
pub fn erasures(scope: &Scope, digest: &str) -> Path {
    under(scope, format_args!("control/erasures/{digest}.json"))
}

/// The note that the erasures up to a bronze batch have left no trace.
pub fn erasure_completion(scope: &Scope, batch: u64) -> Path {
    under(scope, format_args!("control/erasures/{batch:020}.done.json"))
}

pub fn pin_records(scope: &Scope) -> Path {
    under(scope, "control/pins")
}

pub fn pin_record(scope: &Scope, name: &PinName, revision: u64) -> Path {
    pin_records(scope).join(format!("{name}.{revision}.json"))
}

pub fn parse_pin_record(key: &Path) -> Option<(PinName, u64)> {
    let (name, revision) = key.filename()?.strip_suffix(".json")?.rsplit_once('.')?;
    Some((name.parse().ok()?, revision.parse().ok()?))
}

/// The folders of the tables that an erasure has rewritten for a pin.
pub fn pin_files(scope: &Scope, name: &PinName) -> Path {
    under(scope, format_args!("control/pinned/{name}"))
}

/// The note that an org was offboarded, which outlives all else of it.
pub fn offboarding(org: &OrgId) -> Path {
    offboardings().join(format!("{org}.json"))
}

pub fn offboardings() -> Path {
    Path::from("_offboarded")
}

pub fn parse_offboarding(key: &Path) -> Option<OrgId> {
    key.filename()?.strip_suffix(".json")?.parse().ok()
}

/// Every folder that has anything of an org.
pub fn org_folders(org: &OrgId) -> [Path; 3] {
    [format!("{PENDING}/{org}"), format!("{OUTBOX}/{org}"), org.to_string()].map(Path::from)
}

/// The numbered records in which `extract` or `land` claims its ticks.
pub fn source_log(scope: &Scope, origin: Origin, number: u64) -> Path {
    under(scope, format_args!("control/sources/{origin}/{number:020}.json"))
}

/// Every record of `extract` and `land`.
pub fn source_logs(scope: &Scope) -> Path {
    under(scope, "control/sources")
}

pub fn source_log_hint(scope: &Scope, origin: Origin) -> Path {
    under(scope, format_args!("control/sources/{origin}.json"))
}

/// Where `extract` keeps the digests of the rows that it has delivered, in a folder for each table.
pub fn digests(scope: &Scope) -> Path {
    under(scope, "control/digests")
}

/// How each of an org's registered databases was last extracted.
pub fn extracts(scope: &Scope) -> Path {
    under(scope, "control/extracts/last.json")
}

/// The numbered notices of an org's trouble and of its end.
pub fn notices(scope: &Scope) -> Path {
    under(scope, "control/notices")
}

pub fn notice(scope: &Scope, number: u64) -> Path {
    notices(scope).join(format!("{number:020}.json"))
}

pub fn shares(scope: &Scope) -> Path {
    under(scope, "control/shares")
}

pub fn share(scope: &Scope, id: uuid::Uuid) -> Path {
    shares(scope).join(format!("{}.json", id.simple()))
}

/// Copies of gold's files without their personal columns.
pub fn shared_files(scope: &Scope) -> Path {
    under(scope, "control/shared_files")
}

/// `columns` is a digest of those that the copy has. It keeps its original's name.
pub fn shared_folder(scope: &Scope, table: &TableName, columns: &str) -> Path {
    shared_files(scope).join(table.as_str()).join(columns)
}

/// A contract's relative `landing.path`, unless it leaves the scope or enters a folder of the lake's.
pub fn landing(scope: &Scope, path: &str) -> Option<Path> {
    let key = Path::parse(format!("{scope}/{path}")).ok()?;
    (key.parts().count() > 2 && !is_reserved(&key)).then_some(key)
}

/// Whether a key is in one of the folders where ticklake keeps a scope's ticks, tables and records.
pub fn is_reserved(key: &Path) -> bool {
    let folders = Layer::ALL.map(folder_of).into_iter().chain([INCOMING]);
    let is_it =
        |name| key.parts().nth(2).is_some_and(|part| part.as_ref().eq_ignore_ascii_case(name));
    folders.into_iter().any(is_it)
}

/// The org that a landing folder outside the scopes belongs to, under the digest of its address.
pub fn landing_owner(digest: &str) -> Path {
    Path::from(format!("_landing/{digest}.json"))
}

/// The tables that `maintain` last found damaged.
pub fn damage(scope: &Scope) -> Path {
    under(scope, "control/damage.json")
}

/// The watchdog's note that it gave up on a stage.
pub fn stall(scope: &Scope, stage: Stage) -> Path {
    under(scope, format_args!("control/stalls/{stage}.json"))
}

/// Stands while a task is on its way to the stage.
pub fn launch(scope: &Scope, stage: Stage) -> Path {
    under(scope, format_args!("control/launches/{stage}.json"))
}

pub fn journal_entry(scope: &Scope, stage: Stage, number: u64) -> Path {
    under(scope, format_args!("control/journal/{stage}/{number:020}.json"))
}

pub fn journal_done(scope: &Scope, stage: Stage, number: u64) -> Path {
    under(scope, format_args!("control/journal/{stage}/{number:020}.done.json"))
}

pub fn journal_hint(scope: &Scope, stage: Stage) -> Path {
    under(scope, format_args!("control/journal/{stage}.json"))
}

pub const EXPORT_NAME: &str = "bronze.duckdb.zip";

/// The DuckDB export.
pub fn export(scope: &Scope) -> Path {
    under(scope, EXPORT_NAME)
}

/// What `db_file` and `BRONZE_DB_KEY` name.
pub fn db_file(scope: &Scope, exports: bool) -> Path {
    if exports { export(scope) } else { layer(scope, Layer::Bronze) }
}

/// Where an export waits, in a directory, to be renamed into place.
pub fn export_drafts(scope: &Scope) -> Path {
    under(scope, "control/export")
}

pub fn export_draft(scope: &Scope, entry: u64, id: uuid::Uuid) -> Path {
    export_drafts(scope).join(format!("{entry:020}.{}", id.simple()))
}

/// The bronze entry that a draft is of.
pub fn parse_export_draft(key: &Path) -> Option<u64> {
    key.filename()?.split('.').next()?.parse().ok()
}

/// The note of how far Glue has followed a stage's schemas.
pub fn registration(scope: &Scope, stage: Stage) -> Path {
    under(scope, format_args!("control/glue/{stage}.json"))
}

/// The edges that lead into a table, under their digest.
pub fn lineage_record(scope: &Scope, digest: &str) -> Path {
    under(scope, format_args!("control/lineage/{digest}.json"))
}

/// The files of OpenLineage events, whose names sort by time.
pub fn event_files(scope: &Scope) -> Path {
    under(scope, "control/openlineage")
}

pub fn event_file(scope: &Scope, name: &str) -> Path {
    event_files(scope).join(format!("{name}.jsonl"))
}

pub fn parse_event_file(key: &Path) -> Option<&str> {
    key.filename()?.strip_suffix(".jsonl")
}

/// Markers of the event files that the collector has yet to take, of one scope or of all.
pub fn outbox(scope: Option<&Scope>) -> Path {
    Path::from(scope.map_or(OUTBOX.to_owned(), |scope| format!("{OUTBOX}/{scope}")))
}

/// The scope of a marker in the outbox, and the name of its event file.
pub fn parse_outbox(key: &Path) -> Option<(Scope, &str)> {
    let parts: Vec<&str> = key.as_ref().split('/').collect();
    let [OUTBOX, org, pipeline, name] = parts[..] else { return None };
    Some((Scope::new(org, pipeline).ok()?, name))
}

/// The commits of other programs that an operator has looked at and accepted.
pub fn accepted_commits(scope: &Scope) -> Path {
    under(scope, "control/accepted_commits.json")
}

pub fn definition(pipeline: &PipelineName, version: u64) -> Path {
    Path::from(format!("_definitions/{pipeline}/{version:020}.json"))
}

pub fn definition_pointer(pipeline: &PipelineName) -> Path {
    Path::from(format!("_definitions/{pipeline}/current.json"))
}

/// Has a folder for each pipeline.
pub fn definitions() -> Path {
    Path::from("_definitions")
}

/// The note that the command which made a rollback's version lived to report it.
pub fn rollback_receipt(pipeline: &PipelineName, version: u64) -> Path {
    Path::from(format!("_definitions/{pipeline}/{version:020}.done.json"))
}

/// The note that some version of a pipeline sets a freshness limit.
pub fn freshness_flag(pipeline: &PipelineName) -> Path {
    Path::from(format!("_definitions/{pipeline}/freshness.json"))
}

/// Notes of deploys whose orgs have yet to be marked, of one pipeline or of all.
pub fn rollouts(pipeline: Option<&PipelineName>) -> Path {
    Path::from(format!("{PENDING}/_deploys/{}", pipeline.map_or("", PipelineName::as_str)))
}

pub fn rollout(pipeline: &PipelineName, version: u64, id: uuid::Uuid) -> Path {
    rollouts(Some(pipeline)).join(format!("{version}.{id}"))
}

pub fn parse_rollout(key: &Path) -> Option<(PipelineName, u64)> {
    let parts: Vec<&str> = key.as_ref().split('/').collect();
    let [PENDING, "_deploys", pipeline, name] = parts[..] else { return None };
    Some((pipeline.parse().ok()?, name.split_once('.')?.0.parse().ok()?))
}

/// Notes of the ticks that did not reach bronze.
pub fn failed_tick_notes(scope: &Scope) -> Path {
    under(scope, "control/setbacks")
}

pub fn failed_tick_note(scope: &Scope, tick: &TickId) -> Path {
    failed_tick_notes(scope).join(format!("{tick}.json"))
}

/// Beside the notes, so that one listing finds both.
pub fn dismissal(scope: &Scope, tick: &TickId) -> Path {
    failed_tick_notes(scope).join(format!("{tick}.dismissed.json"))
}

pub fn parse_dismissal(key: &Path) -> Option<TickId> {
    key.filename()?.strip_suffix(".dismissed.json")?.parse().ok()
}

/// Markers of unfinished work, for the whole lake, so that one listing finds all of it.
pub fn all_pending() -> Path {
    Path::from(PENDING)
}

pub fn pending(scope: &Scope, stage: Stage) -> Path {
    Path::from(format!("{PENDING}/{scope}/{stage}"))
}

/// The scope, stage and name of a marker.
pub fn parse_pending(key: &Path) -> Option<(Scope, Stage, &str)> {
    let parts: Vec<&str> = key.as_ref().split('/').collect();
    let [PENDING, org, pipeline, stage, name] = parts[..] else { return None };
    Some((Scope::new(org, pipeline).ok()?, stage.parse().ok()?, name))
}
