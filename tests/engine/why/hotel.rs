//! The hotel example: a row of revenue, made again from only the uploaded rows that `why` names.

use std::collections::BTreeMap;

use arrow::array::UInt64Array;
use arrow::compute::take_record_batch;
use ticklake_core::control::status::Status;
use ticklake_definition::Bundle;
use ticklake_inspect::why::Why;

use super::ask;
use crate::support::{Tick, World, parquet};

async fn hotel() -> World {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/hotel/definition");
    World::defined(&Bundle::read_dir(folder.as_ref()).unwrap().files().collect::<Vec<_>>()).await
}

async fn from_only(why: &Why, uploads: &[hotel_ticks::Tick]) -> World {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for source in &why.sources {
        places.entry((&source.tick_id, &source.source_file)).or_default().push(source.source_row);
    }
    let mut tick = Tick::full(1);
    for (at, ((id, file), rows)) in places.into_iter().enumerate() {
        let upload = uploads.iter().find(|upload| upload.id.as_str() == id).unwrap();
        let (table, all) =
            upload.tables.iter().find(|(t, _)| format!("{t}.parquet") == *file).unwrap();
        let rows = take_record_batch(all, &UInt64Array::from(rows)).unwrap();
        tick = tick.with_file(&format!("{table}__{at}.parquet"), parquet(&rows, 1 << 20));
    }
    let world = hotel().await;
    assert_eq!(world.load(tick).await.status, Status::Done);
    world
}

#[tokio::test(flavor = "multi_thread")]
async fn revenue_is_recomputed_from_only_the_rows_named() {
    let uploads: Vec<_> = hotel_ticks::ticks(7, 600).take(3).map(Result::unwrap).collect();
    let world = hotel().await;
    for upload in &uploads {
        let empty = Tick { id: upload.id.clone(), mode: upload.mode, ..Tick::delta(0) };
        let tick = upload.tables.iter().fold(empty, |tick, (table, rows)| {
            tick.with_file(&format!("{table}.parquet"), parquet(rows, 1 << 20))
        });
        world.admit(&tick).await.unwrap();
    }
    world.run(&ticklake_core::Stage::ALL).await;

    let values = "select origem, hotel, mes, reservas, noites, receita, recebido, comissao, regiao
                  from gold.fato_receita";
    let condition = "hotel_id in (1, 2)";
    let why = ask(&world, "gold.fato_receita", condition, None).await.unwrap();
    assert!(why.exact, "{:?}", why.reason);
    assert_eq!(why.other_columns, ["posicao"]);
    assert!(why.sources.iter().any(|source| source.tick_id != uploads[0].id.as_str()));
    // The whole of the new table is those rows, so no row of another group was named.
    let again = from_only(&why, &uploads).await;
    let expected = world.query(&format!("{values} where {condition}")).await.unwrap();
    assert_eq!(
        (again.query(values).await.unwrap(), why.rows.len()),
        (expected.clone(), expected.len())
    );
    for (table, left_out) in [
        ("reservas", "status = 'cancelada'"),
        ("reservas_ota", "cancelada"),
        ("faturas", "not paga"),
        (
            "consumos",
            "reserva_id not in (select reserva_id from silver.reservas where hotel_id <= 2)",
        ),
        ("hoteis", "hotel_id > 2"),
    ] {
        let sql = format!("select count(*) > 0 from silver.{table} where {left_out}");
        assert_eq!(world.query(&sql).await.unwrap(), ["true"], "{table}");
        assert_eq!(again.query(&sql).await.unwrap(), ["false"], "{table}");
    }

    let third = ask(&world, "gold.fato_receita", "posicao = 3", Some("posicao")).await.unwrap();
    let top = "select posicao, hotel, mes, receita from gold.fato_receita";
    assert_eq!(
        from_only(&third, &uploads).await.query(top).await.unwrap(),
        world.query(&format!("{top} where posicao <= 3")).await.unwrap()
    );
}
