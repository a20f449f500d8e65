//! Seeded mutations of valid input: a parser accepts only what keeps its promise, and never panics.

use std::io::Cursor;
use std::panic::{AssertUnwindSafe, catch_unwind};

use object_store::path::Path;
use rand::prelude::*;
use ticklake_core::model::layout;
use ticklake_core::model::manifest::Manifest;
use ticklake_core::ticks::archive::Archive;
use ticklake_core::{Error, Scope, TickId};

use crate::TICK;
use crate::raw_zip::{File, file, zip};

/// `check` says whether the input was accepted; both answers must come up.
fn for_mutations_of(valid: &[u8], check: impl Fn(&[u8]) -> bool) {
    const SEEDS: u64 = 5_000;
    let accepted = (0..SEEDS).filter(|seed| {
        let rng = &mut StdRng::seed_from_u64(*seed);
        let mut bytes = valid.to_vec();
        for _ in 0..rng.random_range(1..4) {
            let at = rng.random_range(0..bytes.len());
            let byte = if rng.random() {
                rng.random()
            } else {
                *b"09aT_-./\\%\"[{ \0\xff".choose(rng).unwrap()
            };
            match rng.random_range(0..6) {
                0 => bytes.insert(at, byte),
                1 => drop(bytes.drain(at..=at)),
                _ => bytes[at] = byte,
            }
        }
        catch_unwind(AssertUnwindSafe(|| check(&bytes))).unwrap_or_else(|_| panic!("seed {seed}"))
    });
    let accepted = accepted.count() as u64;
    assert!((10..SEEDS - 10).contains(&accepted), "{accepted} accepted");
}

#[test]
fn an_accepted_tick_id_spells_its_own_time_and_survives_a_key() {
    for_mutations_of(TICK.as_bytes(), |bytes| {
        let Ok(tick) = String::from_utf8_lossy(bytes).parse::<TickId>() else { return false };
        assert_eq!(TickId::at(tick.time(), &tick.as_str()[17..]).as_ref(), Ok(&tick));
        assert_eq!(
            layout::parse_tick_record(&layout::tick_record(&crate::scope(), &tick)),
            Some(tick)
        );
        true
    });
}

#[test]
fn an_accepted_scope_is_exactly_two_parts_of_a_key() {
    for_mutations_of(b"org-01 pipeline_a", |bytes| {
        let text = String::from_utf8_lossy(bytes);
        let Some(Ok(scope)) = text.split_once(' ').map(|(org, p)| Scope::new(org, p)) else {
            return false;
        };
        let key = layout::incoming(&scope, &layout::zip_name(&crate::tick()));
        assert_eq!(layout::parse_incoming(&key), Some((scope, crate::tick())));
        true
    });
}

#[test]
fn an_accepted_key_is_the_key_of_what_it_names() {
    for_mutations_of(format!("01/p2p/incoming/{TICK}.zip").as_bytes(), |bytes| {
        let Ok(key) = Path::parse(String::from_utf8_lossy(bytes)) else { return false };
        let Some((scope, tick)) = layout::parse_incoming(&key) else { return false };
        let spelled = layout::incoming(&scope, &layout::zip_name(&tick));
        assert!(spelled.as_ref().eq_ignore_ascii_case(key.as_ref()));
        true
    });
}

#[test]
fn an_accepted_manifest_reads_back_the_same() {
    for_mutations_of(crate::manifest::WHOLE.as_bytes(), |bytes| {
        let Ok(manifest) = Manifest::parse(bytes) else { return false };
        assert_eq!(Manifest::parse(&serde_json::to_vec(&manifest).unwrap()), Ok(manifest));
        true
    });
}

#[test]
fn a_damaged_zip_is_refused_for_good_or_has_only_safe_paths() {
    let manifest = File { method: 9, ..file("w/_manifest.json", crate::manifest::WHOLE) };
    for zip64 in [false, true] {
        let files = [manifest.clone(), File { zip64, ..file("w/t/a/b.parquet", "x") }];
        for_mutations_of(&zip(&files), |bytes| match Archive::read(Cursor::new(bytes)) {
            Ok((archive, _)) => {
                let mut parts = archive.entries.iter().flat_map(|entry| entry.path.split('/'));
                assert!(parts.all(|part| !matches!(part, "" | "." | "..") && !part.contains('\\')));
                true
            }
            Err(Error::Refused(_)) => false,
            Err(other) => panic!("{other}"),
        });
    }
}
