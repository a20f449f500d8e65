//! Spells a run as events of OpenLineage 2-0-2.

use arrow::datatypes::{DataType, Field, Fields};
use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use ticklake_context::Context;
use ticklake_core::model::table_id::TableId;
use ticklake_core::{FORMAT, Stage};
use uuid::Uuid;

use crate::columns::column_lineage;
use crate::run::{Added, Assertion, Change, Input, Output, Run};

const PRODUCER: &str = concat!("urn:ticklake:", env!("CARGO_PKG_VERSION"));
const SPEC: &str = "https://openlineage.io/spec/2-0-2/OpenLineage.json";

/// Holds what the runs of one entry share.
pub(crate) struct EventBuilder<'a> {
    pub cx: &'a Context,
    pub stage: Stage,
    pub entry: Option<u64>,
    pub definition: u64,
    pub started_at: DateTime<Utc>,
    pub ended_at: DateTime<Utc>,
}

impl EventBuilder<'_> {
    pub fn events(&self, run: &Run) -> [Value; 2] {
        let scope = &self.cx.scope;
        let name = format!("{}.{}.{}", scope.org, scope.pipeline, run.job);
        let mut job = json!({"namespace": self.cx.settings.job_namespace, "name": name});
        if let Some(sql) = &run.sql {
            job["facets"] = json!({"sql": facet("1-1-0", "SQLJobFacet", json!({"query": sql}))});
        }
        let own = json!({
            "_producer": PRODUCER, "_schemaURL": format!("{SPEC}#/$defs/RunFacet"), "format": FORMAT,
            "org_id": scope.org, "pipeline": scope.pipeline, "stage": self.stage,
            "entry": self.entry, "definition_version": self.definition, "ticks": run.ticks,
        });
        let id = self.run_id(&name, run);
        let event = |kind: &str, at: DateTime<Utc>, inputs: Value, outputs: Value| {
            json!({
                "eventType": kind, "eventTime": at.to_rfc3339_opts(SecondsFormat::Micros, true),
                "producer": PRODUCER, "schemaURL": format!("{SPEC}#/$defs/RunEvent"),
                "run": {"runId": id, "facets": {"ticklake": own}}, "job": job,
                "inputs": inputs, "outputs": outputs,
            })
        };
        let start = event(
            "START",
            self.started_at,
            run.inputs.iter().map(|input| self.dataset(&input.table)).collect(),
            run.outputs.iter().map(|output| self.dataset(&output.table.to_string())).collect(),
        );
        let mut end = event(
            if run.error.is_some() { "FAIL" } else { "COMPLETE" },
            self.ended_at,
            run.inputs.iter().map(|input| self.input(input)).collect(),
            run.outputs.iter().map(|output| self.output(output)).collect(),
        );
        if let Some(message) = &run.error {
            let error = json!({"message": message, "programmingLanguage": "rust"});
            end["run"]["facets"]["errorMessage"] = facet("1-0-1", "ErrorMessageRunFacet", error);
        }
        [start, end]
    }

    /// A UUID of version 7 whose random bits follow from the run.
    fn run_id(&self, job: &str, run: &Run) -> Uuid {
        let digest = Sha256::digest(json!([job, self.entry, self.ended_at, run.ticks]).to_string());
        let millis = self.started_at.timestamp_millis().unsigned_abs();
        uuid::Builder::from_unix_timestamp_millis(millis, &std::array::from_fn(|at| digest[at]))
            .into_uuid()
    }

    /// A Delta table goes by its place, as other producers name it, so that their graphs join ours.
    fn dataset(&self, table: &str) -> Value {
        let Some(id) = TableId::parse(table) else {
            return json!({"namespace": format!("ticklake://{}", self.cx.scope), "name": table});
        };
        let (namespace, name) = self.cx.lake().address(&self.cx.folder(&id));
        json!({"namespace": namespace, "name": name})
    }

    fn described(&self, table: &str, version: Option<String>, fields: Option<&Fields>) -> Value {
        let mut facets = Map::new();
        if let Some(fields) = fields {
            let schema = json!({"fields": schema_fields(fields)});
            facets.insert("schema".into(), facet("1-2-0", "SchemaDatasetFacet", schema));
        }
        if let Some(version) = version {
            let version = json!({"datasetVersion": version});
            facets.insert("version".into(), facet("1-0-1", "DatasetVersionDatasetFacet", version));
        }
        let mut dataset = self.dataset(table);
        dataset["facets"] = facets.into();
        dataset
    }

    fn input(&self, input: &Input) -> Value {
        let mut dataset =
            self.described(&input.table, input.version.clone(), input.fields.as_ref());
        if !input.assertions.is_empty() {
            dataset["inputFacets"] = json!({"dataQualityAssertions": quality(&input.assertions)});
        }
        dataset
    }

    fn output(&self, output: &Output) -> Value {
        let version = output.version.map(|version| version.to_string());
        let mut dataset = self.described(&output.table.to_string(), version, Some(&output.fields));
        let facets = &mut dataset["facets"];
        if let Some(lineage) = &output.lineage {
            let columns = column_lineage(lineage, |table| self.dataset(table));
            facets["columnLineage"] = facet("1-2-0", "ColumnLineageDatasetFacet", columns);
        }
        if !output.assertions.is_empty() {
            facets["dataQualityAssertions"] = quality(&output.assertions);
        }
        if let Some(change) = &output.change {
            let change = match change {
                Change::Create => json!({"lifecycleStateChange": "CREATE"}),
                Change::Alter => json!({"lifecycleStateChange": "ALTER"}),
                Change::Rename(previous) => json!({
                    "lifecycleStateChange": "RENAME",
                    "previousIdentifier": self.dataset(&previous.to_string()),
                }),
            };
            facets["lifecycleStateChange"] =
                facet("1-0-1", "LifecycleStateChangeDatasetFacet", change);
        }
        let Added { rows, bytes, files } = output.added;
        let written = json!({"rowCount": rows, "size": bytes, "fileCount": files});
        dataset["outputFacets"] = json!({
            "outputStatistics": facet("1-0-2", "OutputStatisticsOutputDatasetFacet", written),
        });
        dataset
    }
}

fn facet(version: &str, name: &str, mut body: Value) -> Value {
    body["_producer"] = PRODUCER.into();
    body["_schemaURL"] =
        format!("https://openlineage.io/spec/facets/{version}/{name}.json#/$defs/{name}").into();
    body
}

fn quality(assertions: &[Assertion]) -> Value {
    let spell = |one: &Assertion| {
        let mut assertion = json!({
            "assertion": one.name, "name": one.name, "success": one.failing_rows == 0,
            "severity": if one.warns { "warn" } else { "error" },
            "expected": "0", "actual": one.failing_rows.to_string(),
        });
        if let Some(column) = &one.column {
            assertion["column"] = column.as_str().into();
        }
        if let Some(sql) = &one.sql {
            assertion["content"] = sql.as_str().into();
            assertion["contentType"] = "sql".into();
        }
        assertion
    };
    let assertions: Value = assertions.iter().map(spell).collect();
    facet("1-1-0", "DataQualityAssertionsDatasetFacet", json!({"assertions": assertions}))
}

fn schema_fields(fields: &Fields) -> Value {
    let spell = |(field, position): (&Field, u64)| {
        let mut spelled = json!({"name": field.name(), "ordinal_position": position});
        if let Ok(kind) = ticklake_values::nearest(field.data_type()) {
            spelled["type"] = kind.to_string().into();
        }
        if let DataType::Struct(members) = field.data_type() {
            spelled["fields"] = schema_fields(members);
        }
        spelled
    };
    fields.iter().map(AsRef::as_ref).zip(1..).map(spell).collect()
}
