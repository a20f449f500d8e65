//! The engine, driven through the real admission, triggers, stages and watchdog.

mod bronze;
mod consumers;
mod coverage;
mod crashes;
mod erasure;
mod export;
mod fleet;
mod gold;
mod history;
mod housekeeping;
mod limits;
mod lineage;
mod openlineage;
mod properties;
mod registration;
mod renames;
mod repair;
mod silver;
mod simulation;
mod sql;
mod stale;
mod support;
mod values;
mod why;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
