//! A Delta table in the form that Athena reads from Glue.
//!
//! Athena goes by the provider and by the SerDe's `path`, and takes the files from the Delta log.
//! The columns are for whatever lists them without a query: views, Lake Formation, Power BI.

use aws_sdk_glue::error::BuildError;
use aws_sdk_glue::types::{Column, SerDeInfo, StorageDescriptor, Table, TableInput};
use ticklake_core::ports::metastore::{ListedColumn, Listing};

/// The parameter that marks a database or a table as ticklake's, and holds its folder.
pub(crate) const MARK: &str = "ticklake.location";

pub fn input(
    name: &str,
    Listing { location, description, columns }: &Listing,
) -> Result<TableInput, BuildError> {
    let columns = columns.iter().map(|ListedColumn { name, kind, comment }| {
        Column::builder().name(name).r#type(kind).set_comment(comment.clone()).build()
    });
    // Not Parquet's classes: a reader that knows no Delta should fail, not read replaced files.
    let serde = SerDeInfo::builder()
        .serialization_library("org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe")
        .parameters("serialization.format", "1")
        .parameters("path", location);
    let storage = StorageDescriptor::builder()
        .set_columns(Some(columns.collect::<Result<_, _>>()?))
        .location(location)
        .input_format("org.apache.hadoop.mapred.SequenceFileInputFormat")
        .output_format("org.apache.hadoop.hive.ql.io.HiveSequenceFileOutputFormat")
        .serde_info(serde.build());
    TableInput::builder()
        .name(name)
        .set_description(description.clone())
        .table_type("EXTERNAL_TABLE")
        .parameters("EXTERNAL", "TRUE")
        .parameters("table_type", "delta")
        .parameters("classification", "delta")
        .parameters("spark.sql.sources.provider", "delta")
        .parameters(MARK, location)
        // Athena needs the list even when it is empty.
        .set_partition_keys(Some(Vec::new()))
        .storage_descriptor(storage.build())
        .build()
}

/// `None` for a table that ticklake did not register.
pub fn listing(table: &Table) -> Option<Listing> {
    table.parameters()?.get(MARK)?;
    let storage = table.storage_descriptor();
    let columns = storage.map(StorageDescriptor::columns).unwrap_or_default().iter();
    let column = |one: &Column| ListedColumn {
        name: one.name().to_owned(),
        kind: one.r#type().unwrap_or("").to_owned(),
        comment: one.comment().filter(|text| !text.is_empty()).map(str::to_owned),
    };
    Some(Listing {
        location: storage.and_then(StorageDescriptor::location).unwrap_or("").to_owned(),
        description: table.description().filter(|text| !text.is_empty()).map(str::to_owned),
        columns: columns.map(column).collect(),
    })
}
