//! Names, and the keys that are made of them.

use object_store::path::Path;
use ticklake_core::model::layout;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::{Dt, OrgId, Stage, TableName, TickId};

use crate::{TICK, assert_says, now, scope, tick};

#[test]
fn a_name_is_1_to_64_safe_characters() {
    for name in ["01", "a-B_c", &"x".repeat(64)] {
        assert_eq!(name.parse::<OrgId>().unwrap().as_str(), name);
    }
    for name in ["", "_pending", "-a", "a/b", "..", "a b", "é", "a%2F", "a\n", &"x".repeat(65)] {
        assert_says(name.parse::<OrgId>(), &["invalid org", "1 to 64"]);
        assert!(serde_json::from_value::<OrgId>(name.into()).is_err());
    }
    assert_eq!("Reservas".parse::<TableName>().unwrap().as_str(), "reservas");
}

#[test]
fn a_tick_id_is_a_real_time_and_a_suffix() {
    assert_eq!(TickId::at(now(), "_a__b").unwrap().time(), now());
    assert_eq!(tick().dt(), "20260508".parse::<Dt>().unwrap());
    let bad = ["20260508T120000", "20260508T120000__", "20260230T120000__a", "20260508T250000__a"];
    for id in
        bad.into_iter().chain(["2026058T120000__a", "+2026508T120000__a", "20260508T120000__a.b"])
    {
        assert_says(id.parse::<TickId>(), &["YYYYMMDDTHHMMSS__"]);
    }
}

#[test]
fn a_file_name_gives_its_tick() {
    for name in [format!("{TICK}.zip"), format!("bronze_{TICK}.ZIP")] {
        assert_eq!(TickId::from_file_name(&name), Some(tick()));
    }
    for name in [TICK.to_owned(), format!("{TICK}.zip.part"), format!("{TICK} (1).zip")] {
        assert_eq!(TickId::from_file_name(&name), None);
    }
}

#[test]
fn the_keys_that_other_programs_rely_on_are_fixed() {
    let zip = layout::incoming(&scope(), &layout::zip_name(&tick()));
    assert_eq!(zip.as_ref(), "01/p2p/incoming/20260508T120000__a.zip");
    let silver = Layer::Silver.table(&"t".parse().unwrap());
    assert_eq!(layout::table(&scope(), &silver).as_ref(), "01/p2p/silver/t");
    assert_eq!(
        layout::table(&scope(), &TableId::processed_files()).as_ref(),
        "01/p2p/control/processed_files"
    );
    assert!(layout::definition(&scope().pipeline, 1).as_ref().starts_with("_definitions/p2p/"));
    assert_eq!(TableId::parse(&silver.to_string()), Some(silver));
}

#[test]
fn only_a_zip_directly_in_incoming_is_a_tick() {
    let parse = |folder| layout::parse_incoming(&Path::from(format!("{folder}/{TICK}.zip")));
    assert_eq!(parse("01/p2p/incoming"), Some((scope(), tick())));
    for folder in ["01/p2p/bronze", "01/p2p/incoming/x", "p2p/incoming", "_pending/p2p/incoming"] {
        assert_eq!(parse(folder), None);
    }
}

#[test]
fn journal_keys_sort_as_their_numbers() {
    let key = |number| layout::journal_entry(&scope(), Stage::Bronze, number);
    assert!([9, 10, 100, u64::MAX].map(key).is_sorted());
}
