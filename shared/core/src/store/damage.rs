//! The note by which damage that `maintain` has found keeps its org in trouble until a rebuild.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::layout;
use crate::model::table_id::TableId;
use crate::{Lake, Result, Scope};

/// What is wrong with each table.
pub type Damaged = BTreeMap<TableId, String>;

#[derive(Default, Serialize, Deserialize)]
struct Note {
    tables: Damaged,
}

pub async fn read(lake: &Lake, scope: &Scope) -> Result<Damaged> {
    Ok(lake.get_unless_damaged::<Note>(&layout::damage(scope)).await?.unwrap_or_default().tables)
}

pub async fn write(lake: &Lake, scope: &Scope, tables: Damaged) -> Result<()> {
    let key = layout::damage(scope);
    if tables.is_empty() { lake.delete(&key).await } else { lake.put(&key, &Note { tables }).await }
}
