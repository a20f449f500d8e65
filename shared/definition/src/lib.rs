//! A pipeline's definition: contracts, gold tables, mappings and settings.
//!
//! A folder is read into a [`Bundle`], which is what the lake stores. A bundle and an org give a
//! validated [`Definition`], or every [`Problem`] found. SQL is carried as text and not parsed.
//!
//! # Example
//!
//! ```text
//! let bundle = Bundle::read_dir(folder)?;              // contracts/reservas.yml, orgs/acme/...
//! let definition = bundle.definition(Some(&acme))?;    // acme's overlay is laid over the contract
//! deploy(&lake, &pipeline, &bundle, now).await?;       // stored as the next version
//! ```
//!
//! To add a key to contracts: give it a field in `model`, and read it in `contract`.

mod bundle;
mod change;
mod contract;
mod current;
mod deployment;
mod descriptions;
mod fields;
mod fleet;
mod folder;
mod gold;
mod gold_rules;
pub mod history;
pub mod limits;
mod lookup;
mod mapping;
mod mapping_types;
mod model;
mod overlay;
mod paths;
mod privacy;
mod problems;
mod release;
mod renames;
mod settings;
mod sheet_options;
mod sql;
mod type_names;
mod types;
mod unit_tests;
mod yaml;

pub use bundle::Bundle;
pub use change::{Change, Plan, Rollback, plan};
pub use current::{current_version, pipelines, version_from};
pub use deployment::{
    Applied, DefinitionCache, Deployed, apply, deploy, forget_org, load, release,
};
pub use descriptions::Descriptions;
pub use fleet::{Database, NamedSecret};
pub use gold_rules::GoldRule;
pub use model::*;
pub use privacy::{Privacy, Reference};
pub use problems::{Problem, Problems};
pub use release::Release;
pub use sql::Sql;
pub use ticklake_core::model::names;
pub use ticklake_sheet::{Notation, is_null_marker};
pub use type_names::BadType;
pub use types::ColumnType;
pub use unit_tests::{Rows, UnitTest};
