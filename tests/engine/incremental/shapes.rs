//! Each kind of SQL, followed through random ticks.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use ticklake_core::Stage;
use ticklake_definition::Bundle;
use ticklake_state::RefreshWay::{self, Incremental, Mixed, Whole};

use super::{Row, SCHEMA, assert_all_equal, refreshes, source, with_rows, world_of};
use crate::support::{Tick, World, for_each_seed};

/// `$a` and `$b` stand for the silver tables.
const SHAPES: &[(RefreshWay, &str)] = &[
    (Incremental, "select id, n + 1 as m from $a where s <> 'y' order by id"),
    (Incremental, "select s from $a union all select s from $b"),
    (Incremental, "select id, unnest(array[k, n]) as item from $a"),
    (Incremental, "select a.id, b.s from $a join $b using (k) where a.n <= b.n"),
    (Incremental, "select a.id, b.id as other from $a join $b on a.n < b.n - 3"),
    (Incremental, "select a.s, b.n from $a left join $b on a.k = b.k and b.s = 'x'"),
    (Incremental, "select a.id, b.n from $a right join $b on a.k = b.id"),
    (Incremental, "select a.id, b.id as other from $a full join $b on a.k = b.k"),
    (Incremental, "select a.id, b.id as other from $a join $b on a.k is not distinct from b.k"),
    (Incremental, "select a.id, c.n from $a join $b on a.k = b.id join silver.a c on c.id = b.k"),
    (
        Incremental,
        "select id from $a where exists (select 1 from $b where b.k = a.k and b.n <> a.n)",
    ),
    (Incremental, "select id from $a where not exists (select 1 from $b where b.k = a.k)"),
    (Incremental, "select id from $a where k not in (select k from $b where n > 4)"),
    (Incremental, "select id, (select max(n) from $b where b.k = a.k) as most from $a"),
    (Incremental, "select k from $a except all select k from $b"),
    (Incremental, "select distinct k, s from $a"),
    (Incremental, "select k, s, n % 2 as odd, count(*) as all_rows from $a group by 1, 2, 3"),
    // Keys that are too far apart for a search to keep them as bits, and negative ones.
    (Incremental, "select a.id, b.n from $a join $b on a.k * 99999999999 = b.k * 99999999999"),
    (Incremental, "select a.id, b.n from $a join $b on a.k - 3 = 3 - b.k"),
    (Incremental, "select a.id, max(b.n) as most from $a left join $b on b.k = a.id group by 1"),
    (Incremental, "select count(*) as all_rows, sum(n) as total, avg(n) as mean from $a"),
    (Incremental, "select s, count(distinct k) as kinds from $a group by s"),
    (
        Incremental,
        "select k, sum(n) filter (where s = 'x') as total from $a group by k having count(n) > 1",
    ),
    (
        Incremental,
        "select a.s, min(b.n) as least, sum(b.n * 0.5::float8) as half from $a left join $b using (k) group by 1",
    ),
    (
        Incremental,
        "select k % 2 as odd, string_agg(s, '' order by id) as joined from $a group by 1",
    ),
    (Incremental, "select distinct on (k) k, id from $a order by k, n, id"),
    (Incremental, "select id, lag(n) over (partition by k order by id) as before from $a"),
    (
        Incremental,
        "select * from (select id, k, rank() over (partition by k order by n) as r from $a) t where r = 1",
    ),
    (
        Incremental,
        "with t as (select k, sum(n) as n from $a group by k) select t.k, u.n from t join t u on t.n = u.k",
    ),
    (Mixed, "select k, sum(n) as total from $a group by k order by 2, 1 limit 2"),
    (
        Mixed,
        "select a.id, b.id as other, rank() over (order by b.n) as r from $a join $b using (k)",
    ),
    (Mixed, "select id from $a where n > (select avg(n) from $b)"),
    (Whole, "select k, count(*) as all_rows from $a group by rollup (k)"),
    (
        Whole,
        "with recursive t (n) as (select n from $a union select n - 1 from t where n > 0) select n from t",
    ),
];

fn sql(shape: &str) -> String {
    shape.replace("$a", "silver.a a").replace("$b", "silver.b b")
}

fn random_rows(rng: &mut StdRng, count: usize) -> Vec<Row<'static>> {
    let row = |_| {
        let mut small = || rng.random_bool(0.85).then(|| rng.random_range(0..6));
        let (k, n) = (small(), small());
        let s = *[None, Some("x"), Some("y"), Some("z"), Some("gone")].choose(rng).unwrap();
        (rng.random_range(0..24), k, n, s)
    };
    (0..count).map(row).collect()
}

/// Loads both tables, and then ticks of which some are late, some are full, and some share a run.
async fn follow(world: &World, rng: &mut StdRng, after_each: impl AsyncFn()) {
    let first = with_rows(Tick::full(1), "a", &random_rows(rng, 30));
    world.load(with_rows(first, "b", &random_rows(rng, 12))).await;
    for number in [2, 5, 3, 6, 7] {
        let mut tick = if rng.random_bool(0.15) { Tick::full(number) } else { Tick::delta(number) };
        for table in [&["a"][..], &["b"], &["a", "b"]].choose(rng).unwrap().iter() {
            let count = rng.random_range(1..8);
            tick = with_rows(tick, table, &random_rows(rng, count));
        }
        world.admit(&tick).await.unwrap();
        world.run(&[Stage::Bronze, Stage::Silver]).await;
        if number != 6 {
            world.run(&[Stage::Gold]).await;
            after_each().await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_shape_equals_its_query_after_each_tick() {
    for_each_seed(2, |seed| async move {
        let names: Vec<_> = (0..SHAPES.len()).map(|at| format!("g{at}")).collect();
        let gold =
            names.iter().zip(SHAPES).map(|(name, (_, shape))| (name.as_str(), source(&sql(shape))));
        let world = &world_of([4, 64][seed as usize % 2], &gold.collect::<Vec<_>>()).await;
        follow(world, &mut StdRng::seed_from_u64(seed), async || {
            for (name, (way, shape)) in names.iter().zip(SHAPES) {
                let stored =
                    world.query(&format!("select * except (origem) from gold.{name}")).await;
                assert_eq!(stored.unwrap(), world.query(&sql(shape)).await.unwrap(), "{shape}");
                let last = refreshes(world, name).await.remove(0);
                let is_first = last.reason.as_deref() == Some("it is its first run");
                assert!(is_first || [*way, Incremental].contains(&last.way), "{shape}: {last:?}");
            }
        })
        .await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mappings_enrichments_and_gold_on_gold_follow_the_changes() {
    for_each_seed(3, |seed| async move {
        let united = "sources:
  - {origem: a, sql: 'select id, k, s from silver.a'}
  - {origem: b, sql: 'select id, n, s from silver.b'}
mappings: [{file: m.csv, match: {s: s}, add: {label: '?'}}]";
        let enriched = format!(
            "{}
enrichments:
  - {{step: join, sql: 'select this.*, b.n from this left join silver.b b on b.id = this.k'}}
  - {{step: rank, sql: 'select *, rank() over (partition by label order by n) as r from this'}}",
            source("select id, k, label from gold.united")
        );
        let totals = source(
            "select label, sum(r) as total, count(*) as all_rows from gold.enriched group by 1",
        );
        let gold = [("united", united.to_owned()), ("enriched", enriched), ("totals", totals)];
        let world = &world_of([4, 64][seed as usize % 2], &gold).await;
        follow(world, &mut StdRng::seed_from_u64(seed), async || {
            assert_all_equal(world).await;
            for (name, _) in &gold {
                for step in refreshes(world, name).await {
                    let is_first = step.reason.as_deref() == Some("it is its first run");
                    assert!(is_first || step.way == Incremental, "{name}: {step:?}");
                }
            }
            let overview = ticklake_inspect::overview(&world.engine().context(&world.scope)).await;
            let unmatched = &overview.unwrap().tables[&"united".parse().unwrap()].unmatched;
            let unmatched: u64 = unmatched.iter().map(|found| found.rows).sum();
            let counted = world.query("select count(*) from gold.united where label = '?'").await;
            assert_eq!(counted.unwrap(), [unmatched.to_string()]);
        })
        .await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn check_says_how_each_shape_is_refreshed_and_why() {
    let clock = [(Whole, "select current_date as today"), (Whole, "select random() as r")];
    for (way, shape) in SHAPES.iter().chain(&clock) {
        let files = [
            ("contracts/a.yml", format!("table_name: a\n{SCHEMA}")),
            ("contracts/b.yml", format!("table_name: b\n{SCHEMA}")),
            ("gold/g.yml", format!("table_name: g\n{}", source(&sql(shape)))),
        ];
        let bundle = Bundle::from_files(files.iter().map(|(path, text)| (*path, text.as_str())));
        let checked = ticklake_inspect::check(&bundle.definition(None).unwrap()).await.unwrap();
        let said: Vec<_> =
            checked.refreshes.iter().map(|one| (one.way, one.reason.is_some())).collect();
        assert_eq!(said, [(*way, *way != Incremental)], "{shape}: {checked:?}");
    }
}
