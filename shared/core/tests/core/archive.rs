use std::io::{Cursor, Read};

use ticklake_core::ticks::archive::{
    Archive, MAX_ENTRIES, MAX_MANIFEST_BYTES, MAX_UNPACKED_BYTES, table_of,
};
use ticklake_core::{Error, Result};

use crate::assert_says;
use crate::raw_zip::{DELTA, File, file, tick_zip, zip};

fn read(files: &[File]) -> Result<Archive> {
    Ok(Archive::read(Cursor::new(zip(files)))?.0)
}

fn beside_manifest(files: &[File]) -> Result<Archive> {
    read(&[&[file("_manifest.json", DELTA)], files].concat())
}

fn listed(files: &str) -> File {
    file("_manifest.json", format!(r#"{{"mode": "full", "files": {files}}}"#))
}

fn tables(archive: &Archive) -> Vec<(&str, &str)> {
    archive.entries.iter().map(|entry| (entry.path.as_str(), entry.table.as_str())).collect()
}

#[test]
fn any_writers_zip_gives_the_same_entries_digest_and_bytes() {
    let plain =
        [file("_manifest.json", DELTA), file("t/a.parquet", "first"), file("u.parquet", "second")];
    let each = |change: fn(File) -> File| plain.iter().cloned().map(change).collect::<Vec<_>>();
    let macos = [
        file("export/", ""),
        file("export/.DS_Store", "x"),
        file("export/Icon\r", ""),
        file("__MACOSX/export/._Icon\r", "x"),
        file("__MACOSX/export/._u.parquet", "x"),
    ];
    let windows = |f: File| File {
        name: f.name.iter().map(|b| if *b == b'/' { b'\\' } else { *b }).collect(),
        ..f
    };
    let variants = [
        each(|f| File { method: 8, ..f }),
        each(|f| File { method: 9, ..f }),
        each(|f| File { method: 8, streamed: true, ..f }),
        each(|f| File { zip64: true, ..f }),
        each(|f| File { name: [b"./", &f.name[..]].concat(), ..f }),
        each(windows),
        [&macos[..], &each(|f| File { name: [b"export/", &f.name[..]].concat(), ..f })].concat(),
        plain.iter().rev().cloned().collect(),
    ];
    for files in variants {
        let (archive, mut zip) = Archive::read(Cursor::new(zip(&files))).unwrap();
        assert_eq!(tables(&archive), [("t/a.parquet", "t"), ("u.parquet", "u")], "{files:?}");
        assert_eq!(archive.digest(), read(&plain).unwrap().digest());
        assert_eq!(archive.ignored, [""; 0]);
        let mut text = String::new();
        zip.by_index(archive.entries[1].index).unwrap().read_to_string(&mut text).unwrap();
        assert_eq!(text, "second");
    }
}

#[test]
fn the_digest_follows_names_and_content() {
    let digest = |name, data| beside_manifest(&[file(name, data)]).unwrap().digest();
    assert_ne!(digest("t.parquet", "a"), digest("t.parquet", "b"));
    assert_ne!(digest("t.parquet", "a"), digest("u.parquet", "a"));
}

#[test]
fn accents_are_read_in_utf8_and_in_the_dos_code_page() {
    for name in ["t/março.parquet".as_bytes(), b"t/mar\x87o.parquet"] {
        assert_eq!(
            tables(&beside_manifest(&[file(name, "")]).unwrap()),
            [("t/março.parquet", "t")]
        );
    }
}

#[test]
fn an_unlisted_file_belongs_to_its_top_folder_or_its_stem() {
    for path in [
        "t.parquet",
        "T__part__1.PARQUET",
        "t/dt=1/x y.parquet",
        "t.snappy.parquet",
        "T.SNAPPY.PARQUET",
    ] {
        assert_eq!(table_of(path).unwrap().as_str(), "t");
    }
    assert_says(table_of("my table.parquet"), &["my table.parquet", "rename"]);
}

#[test]
fn the_manifest_assigns_tables_and_other_files_are_ignored() {
    let manifest = listed(r#"[{"path": ".\\dump 1.bin", "table": "T", "rows": 3}]"#);
    let archive = read(&[manifest, file("dump 1.bin", ""), file("notes.txt", "")]).unwrap();
    assert_eq!(
        (tables(&archive), &archive.ignored[..]),
        (vec![("dump 1.bin", "t")], &["notes.txt".to_owned()][..])
    );
    assert_eq!(archive.entries[0].listed.as_ref().unwrap().rows, Some(3));
}

#[test]
fn a_listed_path_matches_with_its_wrapper_in_another_case_or_as_macos_spells_accents() {
    for path in ["w/mar\u{e7}o.parquet", "MAR\u{c7}O.parquet", "marc\u{327}o.parquet"] {
        let manifest = listed(&format!(r#"[{{"path": "{path}", "table": "t"}}]"#));
        let manifest = File { name: b"w/_manifest.json".into(), ..manifest };
        let archive = read(&[manifest, file("w/marc\u{327}o.parquet", "")]).unwrap();
        assert_eq!((archive.entries[0].table.as_str(), archive.check_complete()), ("t", Ok(())));
    }
}

#[test]
fn a_listed_file_must_be_there_and_be_listed_one_way() {
    let lost = read(&[listed(r#"[{"path": "lost.parquet"}]"#)]).unwrap();
    assert_says(lost.check_complete(), &["lost.parquet", "not in the ZIP"]);
    let twice = |table| {
        let list = format!(
            r#"[{{"path": "x.parquet", "table": "a"}}, {{"path": "x.parquet", "table": "{table}"}}]"#
        );
        read(&[listed(&list), file("x.parquet", "")])
    };
    assert_eq!(tables(&twice("a").unwrap()), [("x.parquet", "a")]);
    assert_says(twice("b"), &["x.parquet", "twice"]);
}

#[test]
fn entries_that_escape_repeat_or_are_unreadable_are_refused() {
    for name in [
        "../t.parquet",
        "a/../../t.parquet",
        "..\\t.parquet",
        "/t.parquet",
        "C:\\t.parquet",
        "t\n.parquet",
    ] {
        assert_says(beside_manifest(&[file(name, "")]), &["relative paths"]);
    }
    for other in ["t/a.parquet", "t\\a.parquet", "./t//a.parquet"] {
        assert_says(beside_manifest(&[file("t/a.parquet", "1"), file(other, "2")]), &["repeats"]);
    }
    let plain = file("t.parquet", "data");
    assert_says(
        beside_manifest(&[File { encrypted: true, ..plain.clone() }]),
        &["t.parquet", "password"],
    );
    assert_says(beside_manifest(&[File { method: 14, ..plain }]), &["t.parquet", "Deflate"]);
}

#[test]
fn a_zip_needs_a_manifest_at_its_root_and_parquet_if_it_has_files() {
    assert_says(read(&[file("t.parquet", "")]), &["no _manifest.json"]);
    assert_says(
        read(&[file("a/_manifest.json", DELTA), file("b/t.parquet", "")]),
        &["no _manifest.json"],
    );
    assert_says(beside_manifest(&[file("t.csv", "")]), &["t.csv", "no Parquet"]);
    assert!(beside_manifest(&[]).unwrap().entries.is_empty());
}

#[test]
fn a_zip_cut_short_anywhere_is_refused() {
    let whole = tick_zip("data");
    for length in 0..whole.len() - 2 {
        let outcome = Archive::read(Cursor::new(&whole[..length]));
        assert!(matches!(outcome, Err(Error::Refused(_))), "cut at {length}");
    }
}

#[test]
fn entries_are_limited() {
    let files: Vec<_> = (0..MAX_ENTRIES).map(|n| file(format!("t/{n}.pq"), "")).collect();
    assert_eq!(beside_manifest(&files[1..]).unwrap().entries.len(), MAX_ENTRIES - 1);
    assert_says(beside_manifest(&files), &["limit is 50000"]);
}

#[test]
fn the_unpacked_size_is_limited_by_what_the_directory_claims() {
    let claim =
        |size| [File { method: 8, zip64: true, claimed_size: Some(size), ..file("t.parquet", "") }];
    let room = MAX_UNPACKED_BYTES - DELTA.len() as u64;
    assert_eq!(beside_manifest(&claim(room)).unwrap().entries[0].size, room);
    assert_says(beside_manifest(&claim(room + 1)), &["16 GiB"]);
    assert_says(beside_manifest(&claim(u64::MAX - 1)), &["16 GiB"]);
}

#[test]
fn the_manifest_is_limited_whatever_size_it_claims() {
    let padded = DELTA.to_owned() + &" ".repeat(MAX_MANIFEST_BYTES as usize);
    let big = File { method: 8, ..file("_manifest.json", padded) };
    assert_says(read(std::slice::from_ref(&big)), &["16 MiB"]);
    assert_says(read(&[File { claimed_size: Some(20), ..big }]), &["_manifest.json"]);
}
