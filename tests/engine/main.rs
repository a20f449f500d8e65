//! The engine, driven through the real admission, triggers, stages and watchdog.

mod bronze;
mod consumers;
mod coverage;
mod crashes;
mod damage;
mod drift;
mod erasure;
mod export;
mod fleet;
mod gold;
mod growth;
mod history;
mod holds;
mod housekeeping;
mod incremental;
mod keys;
mod limits;
mod lineage;
mod models;
mod openlineage;
mod power_cut;
mod properties;
mod registration;
mod renames;
mod repair;
mod scans;
mod silver;
mod simulation;
mod snapshots;
mod sql;
mod stale;
mod support;
mod totals;
mod undo;
mod updates;
mod values;
mod why;
mod winners;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
