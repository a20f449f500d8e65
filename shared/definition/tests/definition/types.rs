use rand::prelude::*;
use ticklake_definition::ColumnType;

#[test]
fn aliases_in_any_case_display_as_deltas_names() {
    for (text, name) in [
        ("INT", "integer"),
        ("BigInt", "long"),
        ("bool", "boolean"),
        ("varchar(50)", "string"),
        ("double  precision", "double"),
        ("NUMERIC( 18 , 2 )", "decimal(18,2)"),
        ("decimal(5)", "decimal(5,0)"),
        (
            "Map<text, array<struct<Nº x: date, `a:b`: real>>>",
            "map<string,array<struct<Nº_x:date,`a:b`:float>>>",
        ),
    ] {
        assert_eq!(text.parse::<ColumnType>().unwrap().to_string(), name);
    }
}

#[test]
fn a_bad_type_says_what_to_write() {
    for (text, remedy) in [
        ("timestmap", "\"timestamp\""),
        ("decimal", "precision,scale"),
        ("decimal(39,2)", "1 to 38"),
        ("decimal(2,3)", "1 to 38"),
        ("int8", "byte"),
        ("timestamp_ntz", "source.timezone"),
        ("array<long", "array<type>"),
        ("struct<a:long,A:long>", "once"),
        ("long>", "remove"),
        (&"array<".repeat(100_000), "32 deep"),
    ] {
        let error = text.parse::<ColumnType>().unwrap_err().to_string();
        assert!(error.contains(remedy), "{error}");
    }
}

fn random(rng: &mut StdRng, depth: u32) -> ColumnType {
    use ColumnType::*;
    let simple =
        [Boolean, Byte, Short, Integer, Long, Float, Double, String, Binary, Date, Timestamp];
    match rng.random_range(0..if depth == 0 { 2 } else { 5 }) {
        0 => simple.choose(rng).unwrap().clone(),
        1 => Decimal { precision: rng.random_range(9..=38), scale: rng.random_range(0..=9) },
        2 => Array(random(rng, depth - 1).into()),
        3 => Map(random(rng, 0).into(), random(rng, depth - 1).into()),
        _ => {
            let names: Vec<_> = ["a", "ç", "`", "x`y", "<:>"].choose_multiple(rng, 3).collect();
            Struct(
                names.into_iter().map(|name| (name.to_string(), random(rng, depth - 1))).collect(),
            )
        }
    }
}

#[test]
fn any_type_parses_back_from_its_name() {
    for seed in 0..500 {
        let kind = random(&mut StdRng::seed_from_u64(seed), 3);
        assert_eq!(kind.to_string().parse(), Ok(kind), "seed {seed}");
    }
}
