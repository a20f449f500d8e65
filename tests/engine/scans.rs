//! A session reads a column from the store twice at most, and its answers do not depend on that.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray};
use arrow::datatypes::Int64Type;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};
use ticklake_context::Context;
use ticklake_core::Stage;

use crate::support::faults::Process;
use crate::support::{Tick, World, batch, longs, texts};

const CONTRACT: (&str, &str) = ("contracts/t.yml", "table_name: t\nprimary_key: [id]");
const MODES: [Option<&str>; 4] = [Some("air"), Some("a mode with a long name"), None, Some("")];

fn tick(rows: i64, properties: WriterPropertiesBuilder) -> Tick {
    let list = |id: i64| (id % 3 > 0).then(|| vec![Some(id), None]);
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>((0..rows).map(list));
    let rows = batch([
        ("id", longs(0..rows)),
        ("n", longs((0..rows).map(|id| (id % 4 > 0).then_some(id % 10)))),
        ("mode", texts((0..rows).map(|id| MODES[id as usize % 4]))),
        ("list", Arc::new(lists) as ArrayRef),
    ]);
    let properties = properties.set_data_page_row_count_limit(1000).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties)).unwrap();
    writer.write(&rows).unwrap();
    Tick::delta(1).with_file("t.parquet", writer.into_inner().unwrap())
}

fn snappy() -> WriterPropertiesBuilder {
    WriterProperties::builder().set_compression(Compression::SNAPPY)
}

fn reads_of_silver(process: &Process) -> usize {
    process.sampled.take().iter().filter(|key| key.as_ref().contains("/silver/t/part-")).count()
}

/// One session, whose requests are counted.
struct Watched(Arc<Process>, Context);

impl Watched {
    fn new(world: &World) -> Self {
        let process = Process::new(None, None);
        let cx = process.view(world).engine().context(&world.scope);
        Self(process, cx)
    }

    /// Whether it took a request for one of silver's files to give the `expected` row.
    async fn reads(&self, sql: &str, expected: &str) -> bool {
        assert_eq!(World::query_in(&self.1, sql).await.unwrap(), [expected], "{sql}");
        reads_of_silver(&self.0) > 0
    }

    async fn reads_thrice(&self, sql: &str, expected: &str) -> [bool; 3] {
        let reads = async || self.reads(sql, expected).await;
        [reads().await, reads().await, reads().await]
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_column_is_read_twice_however_it_was_written() {
    let second_version = || snappy().set_writer_version(WriterVersion::PARQUET_2_0);
    let writers = [
        snappy(),
        snappy().set_dictionary_enabled(false),
        snappy().set_compression(Compression::ZSTD(Default::default())),
        snappy().set_compression(Compression::GZIP(Default::default())),
        second_version(),
        second_version().set_dictionary_enabled(false).set_encoding(Encoding::PLAIN),
    ];
    for writer in writers {
        let world = World::defined(&[CONTRACT]).await;
        world.load(tick(4000, writer)).await;
        let session = Watched::new(&world);
        let numbers = "select sum(n), count(n) from silver.t";
        assert_eq!(session.reads_thrice(numbers, "14000|3000").await, [true, true, false]);
        // These lie before and after the column that is kept.
        let all = "select max(id), sum(n), max(mode), sum(list[1]) from silver.t";
        let row = "3999|14000|air|5330667";
        assert_eq!(session.reads_thrice(all, row).await, [true, true, false]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn large_files_that_the_cores_share_by_ranges_give_each_row_once() {
    let world = World::defined(&[CONTRACT]).await;
    world.load(tick(400_000, snappy())).await;
    let files = world.snapshot("silver.t").await.unwrap().files;
    assert!(files.iter().map(|file| file.bytes).sum::<u64>() > 10 << 20);
    let (sql, row) = ("select count(n), sum(id) from silver.t", "300000|79999800000");
    assert_eq!(Watched::new(&world).reads_thrice(sql, row).await, [true, true, false]);
}

#[tokio::test(flavor = "multi_thread")]
async fn columns_are_kept_only_in_memory_that_operators_do_not_need() {
    let mut world = World::defined(&[CONTRACT]).await;
    world.load(tick(100_000, snappy().set_dictionary_enabled(false))).await;
    let (sql, row) = ("select max(id) from silver.t", "99999");
    world.settings.memory_bytes = 1 << 20;
    assert_eq!(Watched::new(&world).reads_thrice(sql, row).await, [true; 3]);

    world.settings.memory_bytes = 2 << 20;
    let session = Watched::new(&world);
    assert_eq!(session.reads_thrice(sql, row).await, [true, true, false]);
    let keys = "generate_series(1, 45000) as keys (n)";
    let join = format!(
        "with spread as (select n * 1000 as key from {keys})
         select count(*) from spread l join spread r using (key)"
    );
    assert!(!session.reads(&join, "45000").await);
    assert!(session.reads(sql, row).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn gold_tables_share_the_columns_that_they_read() {
    const TABLES: usize = 12;
    let table = |at| {
        let source = format!("{{origem: o, sql: 'select sum(n) + {at} as n from silver.t'}}");
        (format!("gold/g{at}.yml"), format!("table_name: g{at}\nsources: [{source}]"))
    };
    let tables: Vec<_> = (0..TABLES).map(table).collect();
    let files = tables.iter().map(|(path, text)| (path.as_str(), text.as_str()));
    let world = World::defined(&Vec::from_iter(files.chain([CONTRACT]))).await;
    world.admit(&tick(4000, snappy())).await.unwrap();
    world.run(&[Stage::Bronze, Stage::Silver]).await;

    let process = Process::new(None, None);
    process.view(&world).run(&[Stage::Gold]).await;
    let reads = reads_of_silver(&process);
    assert!((1..TABLES).contains(&reads), "{reads}");
    assert_eq!(world.rows("gold.g11", "n").await, ["14011"]);
}
