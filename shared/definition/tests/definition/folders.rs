use std::path::Path;

use ticklake_definition::{Bundle, limits};

use crate::{WHOLE, assert_one, bundle, write};

fn refusal(folder: &Path) -> Vec<String> {
    Bundle::read_dir(folder).unwrap_err().iter().map(ToString::to_string).collect()
}

#[test]
fn a_windows_checkout_with_clutter_gives_the_same_bundle() {
    let folder = tempfile::tempdir().unwrap();
    let files = [&WHOLE[..], &[("orgs/a/gold/outros.sql", "select 2\n")]].concat();
    for (path, text) in &files {
        write(folder.path(), path, format!("\u{feff}{}", text.replace('\n', "\r\n")));
    }
    let clutter = [
        "README.md",
        "contracts/._reservas.yml",
        "mappings/~$Mapa.csv",
        "mappings/Mapa.xlsx",
        "old/t.yml",
        "gold/unused.sql",
    ];
    for path in clutter {
        write(folder.path(), path, b"\0");
    }
    assert_eq!(Bundle::read_dir(folder.path()).unwrap(), bundle(&files));
}

#[test]
fn files_that_would_be_ignored_or_misread_are_refused() {
    let big = vec![b'#'; limits::TEXT_BYTES as usize + 1];
    let cases: [(&str, &[u8], &str); 6] = [
        ("t.yml", b"table_name: t", "no definition here"),
        ("Contract/t.yml", b"", "rename it contracts"),
        ("orgs/São Paulo/pipeline.yml", b"", "invalid org"),
        ("orgs/a/t.yml", b"", "move it"),
        ("mappings/m.csv", b"PK\x03\x04\0\0", "as CSV"),
        ("contracts/t.yml", &big, "limit is 4 MiB"),
    ];
    for (path, content, remedy) in cases {
        let folder = tempfile::tempdir().unwrap();
        write(folder.path(), path, content);
        assert_one(&refusal(folder.path()), &[remedy]);
    }
}

#[test]
fn a_missing_folder_is_named() {
    let parent = tempfile::tempdir().unwrap();
    assert_one(&refusal(&parent.path().join("lost")), &["lost", "cannot be read"]);
}

#[cfg(unix)]
#[test]
fn links_neither_loop_nor_bring_sql_from_outside() {
    use std::os::unix::fs::symlink;
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("definition");
    write(&folder, "gold/g.yml", "table_name: g\nsources: [{origem: a, sql_file: q.sql}]");
    write(parent.path(), "outside.sql", "select 1");
    symlink(folder.join("gold"), folder.join("gold/again")).unwrap();
    symlink(parent.path().join("outside.sql"), folder.join("gold/q.sql")).unwrap();
    assert_one(&refusal(&folder), &["gold/q.sql", "outside"]);
}
