//! A pipeline's definition: contracts, gold tables, mappings and settings.
//!
//! A folder is read into a [`Bundle`], which is what the lake stores. A bundle and an org give a
//! validated [`Definition`], or every [`Problem`] found. SQL is carried as text and not parsed.

mod bundle;
mod change;
mod contract;
mod deployment;
mod fields;
mod folder;
mod gold;
pub mod history;
pub mod limits;
mod lookup;
mod mapping;
mod model;
pub mod names;
mod overlay;
mod problems;
mod release;
mod renames;
mod settings;
mod type_names;
mod types;
mod yaml;

pub use bundle::Bundle;
pub use change::{Change, Plan, Rollback, plan};
pub use deployment::{Applied, Deployed, Shelf, apply, current_version, deploy, load, release};
pub use model::*;
pub use problems::{Problem, Problems};
pub use release::Release;
pub use renames::Renamed;
pub use type_names::BadType;
pub use types::ColumnType;
