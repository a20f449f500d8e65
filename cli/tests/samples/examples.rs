use std::collections::BTreeMap;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Decimal128Type, Int32Type, Int64Type};
use serde_json::json;

use crate::{BINARY, Desk};

fn example(path: &str) -> String {
    format!("{}/../examples/{path}", env!("CARGO_MANIFEST_DIR"))
}

const ZIPS: [&str; 3] = ["0.zip", "1.zip", "2.zip"];

fn write_hotel_ticks(desk: &Desk) -> Vec<hotel_ticks::Tick> {
    let ticks: Vec<_> = hotel_ticks::ticks(1, 400).take(ZIPS.len()).map(Result::unwrap).collect();
    ticks.iter().zip(ZIPS).for_each(|(tick, name)| desk.write(name, tick.to_zip().unwrap()));
    ticks
}

/// The last version of every row of a table whose first column is its id.
fn last_versions(ticks: &[hotel_ticks::Tick], table: &str) -> BTreeMap<i64, RecordBatch> {
    let batches = ticks.iter().flat_map(|tick| &tick.tables).filter(|(name, _)| *name == table);
    let rows = batches.flat_map(|(_, batch)| (0..batch.num_rows()).map(|row| batch.slice(row, 1)));
    rows.map(|row| (row.column(0).as_primitive::<Int64Type>().value(0), row)).collect()
}

#[test]
fn the_hotels_direct_revenue_equals_a_plain_sum_of_the_generated_rows() {
    let desk = Desk::new();
    let ticks = write_hotel_ticks(&desk);
    assert_eq!(desk.ok(&["deploy", &example("hotel/definition")])["notes"], json!([]));
    desk.ok(&[&["run"][..], &ZIPS].concat());

    let text = |row: &RecordBatch, name: &str| row[name].as_string::<i32>().value(0).to_owned();
    let money =
        |row: &RecordBatch, name: &str| row[name].as_primitive::<Decimal128Type>().value(0) as i64;
    let day = |row: &RecordBatch, name: &str| {
        row[name].as_primitive::<arrow::datatypes::Date32Type>().value(0)
    };
    let mut bookings = last_versions(&ticks, "reservas");
    bookings.retain(|_, row| {
        let good =
            money(row, "valor_total") >= 0 && day(row, "data_checkout") >= day(row, "data_checkin");
        good && text(row, "op") != "D" && text(row, "status") != "cancelada"
    });
    let mut centavos: i64 = bookings.values().map(|row| money(row, "valor_total")).sum();
    for row in last_versions(&ticks, "consumos").values().filter(|row| text(row, "op") != "D") {
        if bookings.contains_key(&row["reserva_id"].as_primitive::<Int64Type>().value(0)) {
            centavos += money(row, "preco_unitario")
                * i64::from(row["quantidade"].as_primitive::<Int32Type>().value(0));
        }
    }
    let direct = "select sum(reservas), cast(sum(receita) * 100 as bigint) from gold.fato_receita where origem = 'direto'";
    assert_eq!(desk.rows(direct), json!([[bookings.len(), centavos]]));
    let unmapped = "select distinct origem, estado from gold.fato_receita where regiao = 'DESCONHECIDA' order by 1";
    assert_eq!(desk.rows(unmapped), json!([["direto", "Sta. Catarina"], ["ota", "Sta. Catarina"]]));
    let rules = "select distinct _metadata_failed_rules from quarantine.reservas_ota";
    assert_eq!(desk.rows(rules), json!([["type:valor_bruto"]]));
}

#[test]
fn init_finds_the_hotels_keys_though_its_ticks_repeat_rows() {
    let desk = Desk::new();
    write_hotel_ticks(&desk);
    let expected = json!([
        ["consumos", "consumo_id", "update_date"],
        ["faturas", "fatura_id", "update_date"],
        ["hospedes", "hospede_id", "update_date"],
        ["hoteis", "hotel_id", "update_date"],
        ["quartos", "quarto_id", "update_date"],
        ["reservas", "reserva_id", "update_date"],
        ["reservas_ota", "codigo", "modified_at"],
    ]);
    assert_eq!(crate::init::guesses(&desk.ok(&[&["init", "def"][..], &ZIPS].concat())), expected);
}

#[cfg(unix)]
#[test]
fn made_up_files_in_gapminders_shape_reach_gold() {
    let desk = Desk::new();
    let excerpt =
        "country\tcontinent\tyear\tlifeExp\tpop\tgdpPercap\nA, Rep.\tAsia\t2000\t70.5\t10\t1.5";
    desk.write("my data/r/gapminder-unfiltered.tsv", excerpt);
    desk.write("my data/r/country-codes.tsv", "country\tiso_alpha\nA, Rep.\tAAA");
    let countries = "country,name,iso3166_1_alpha2,world_4region\naaa,A,NA,asia\nbbb,B,,";
    desk.write("my data/ddf--entities--geo--country.csv", countries);
    for measure in [
        "total_population_with_projections",
        "life_expectancy_female",
        "gdppercapita_us_inflation_adjusted",
    ] {
        let name = format!("my data/ddf--datapoints--{measure}--by--geo--time.csv");
        desk.write(&name, format!("geo,time,{measure}\naaa,2000,1.5\nbbb,2000,2.5"));
    }
    let packed = desk
        .command(example("gapminder/pack.sh"))
        .env("TICKLAKE", BINARY)
        .args(["my data", "t.zip"])
        .output();
    assert!(packed.as_ref().unwrap().status.success(), "{packed:?}");
    assert_eq!(desk.ok(&["deploy", &example("gapminder/definition")])["notes"], json!([]));
    desk.ok(&["run", "t.zip"]);
    assert_eq!(
        desk.rows("select origem, country, region, value, world_rank from gold.indicators where origem like '%life' order by 1, 2"),
        json!([["excerpt_life", "A", "Asia", 70.5, 1], ["female_life", "A", "Asia", 1.5, 2], ["female_life", "B", "Unknown", 2.5, 1]])
    );
    assert_eq!(
        desk.rows("select count(*), count(distinct origem) from gold.indicators"),
        json!([[9, 6]])
    );
}
