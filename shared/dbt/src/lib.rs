//! From a dbt project's compiled manifest to a definition: the work of `ticklake init --dbt`.
//!
//! A model is carried over only if its table will have the rows of dbt's full refresh. Any other is
//! listed with the reason, and so are the models that read it. No file that exists is replaced.
//!
//! # Example
//!
//! A project has the seed `raw_orders`, the view `stg_orders` with a `unique` test, and a snapshot.
//!
//! | Step | Module | What happens |
//! |---|---|---|
//! | 1 | `contracts` | `raw_orders` becomes a contract, with the types that dbt gives its columns |
//! | 2 | `obstacles` | The snapshot is left out: its rows depend on when dbt ran |
//! | 3 | `sql`, `duckdb` | `"db"."main"."raw_orders"` becomes `silver.raw_orders`, and DuckDB's `/` keeps its fraction |
//! | 4 | `rules` | The test becomes a rule of the view |
//! | 5 | `review` | The whole definition is planned, and what fails is left out in turn |
//! | 6 | `files` | The rest is written |

mod contracts;
mod duckdb;
mod files;
mod manifest;
mod obstacles;
mod project;
mod review;
mod rules;
mod sql;
mod unit_tests;

use std::path::Path;

use serde::Serialize;

use crate::manifest::Artifacts;
use crate::project::Project;

#[derive(Debug, Default, Serialize)]
pub struct Imported {
    pub contracts: usize,
    pub tables: usize,
    pub views: usize,
    pub rules: usize,
    pub unit_tests: usize,
    pub consumers: usize,
    /// Paths in the definition's folder.
    pub written: Vec<String>,
    /// Those that were there already, and are as they were.
    pub kept: Vec<String>,
    pub skipped: Vec<Skipped>,
    pub notes: Vec<String>,
}

/// Something of the project's that the definition lacks.
#[derive(Debug, Serialize)]
pub struct Skipped {
    /// As dbt calls it: `model`, `test`, `snapshot` and so on.
    pub kind: String,
    pub name: String,
    pub reason: String,
}

/// `folder` is the definition's. An error is text for the user.
pub async fn import(folder: &Path, manifest: &Path) -> Result<Imported, String> {
    let artifacts = Artifacts::read(manifest)?;
    let mut project = Project::new(&artifacts, folder);
    review::until_valid(&mut project).await?;

    let models = project.models.values();
    let views = models.clone().filter(|model| model.is_view).count();
    let mut imported = Imported {
        contracts: project.contracts.len(),
        tables: models.len() - views,
        views,
        rules: models.map(|model| model.rules.len()).sum(),
        ..Imported::default()
    };
    let mut all = files::of_tables(&project);
    let consumers = files::consumers(&mut project);
    imported.consumers = consumers.len();
    all.extend(files::settings(&consumers));
    let unit_tests = unit_tests::files(&mut project);
    imported.unit_tests = unit_tests.len();
    for file in all.into_iter().chain(unit_tests) {
        let is_new = ticklake_pack::init::create(&folder.join(&file.path), &file.text)?;
        if is_new { imported.written.push(file.path) } else { imported.kept.push(file.path) }
    }
    imported.kept.extend(project.own_contracts.into_keys());
    Ok(Imported { skipped: project.skipped, notes: project.notes, ..imported })
}
