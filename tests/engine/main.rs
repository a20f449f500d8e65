//! The engine, driven through the real admission, triggers, stages and watchdog.

mod bronze;
mod crashes;
mod gold;
mod properties;
mod silver;
mod simulation;
mod support;
mod values;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
