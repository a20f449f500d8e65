//! dbt's unit tests, where their rows are written out.

use serde_json::Value;
use ticklake_pack::init::scalar;

use crate::Skipped;
use crate::files::{File, text};
use crate::project::Project;

pub(crate) fn files(project: &mut Project) -> Vec<File> {
    let mut files = Vec::new();
    for (id, test) in &project.artifacts.manifest.unit_tests {
        let name = test["name"].as_str().unwrap_or(id);
        match lines(project, name, test) {
            Ok(lines) => {
                let stem: String =
                    name.chars().filter(|c| c.is_alphanumeric() || *c == '_').take(48).collect();
                let path = format!("tests/{}_{stem}.yml", files.len() + 1);
                files.push(File { path, text: text(lines), node: id.clone() });
            }
            Err(reason) => project.skipped.push(Skipped {
                kind: "unit_test".into(),
                name: name.to_owned(),
                reason: reason.into(),
            }),
        }
    }
    files
}

fn lines(project: &Project, name: &str, test: &Value) -> Result<Vec<String>, &'static str> {
    let mut overrides = test["overrides"].as_object().into_iter().flatten();
    if overrides.any(|(_, values)| values.as_object().is_some_and(|values| !values.is_empty())) {
        return Err("it overrides a macro or a variable, and the SQL is compiled without that");
    }
    let tested = test["depends_on"]["nodes"][0].as_str().and_then(|id| project.models.get(id));
    let tested = tested.ok_or("what it tests is not carried over")?;
    let mut lines = vec![
        format!("name: {}", scalar(name)),
        format!("table: {}", scalar(tested.table.as_str())),
        "given:".into(),
    ];
    for given in test["given"].as_array().into_iter().flatten() {
        let input = given["input"].as_str().unwrap_or_default().replace('"', "'");
        let is_it = |id: &&String| {
            project
                .artifacts
                .node(id)
                .is_some_and(|node| input.contains(&format!("'{}')", node.name)))
        };
        let table = tested.reads.iter().find(is_it).and_then(|id| project.names.get(id));
        lines.extend(rows(
            &format!(
                "  {}",
                table.ok_or("it gives rows for a table that the model does not read")?
            ),
            given,
        )?);
    }
    lines.extend(rows("expect", &test["expect"])?);
    Ok(lines)
}

/// JSON's objects are valid YAML.
fn rows(key: &str, fixture: &Value) -> Result<Vec<String>, &'static str> {
    let rows = fixture["rows"].as_array().ok_or("its rows are given as SQL")?;
    let heading = if rows.is_empty() { format!("{key}: []") } else { format!("{key}:") };
    Ok(std::iter::once(heading).chain(rows.iter().map(|row| format!("    - {row}"))).collect())
}
