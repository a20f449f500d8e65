use rand::prelude::*;
use ticklake_definition::Bundle;

use crate::{CONTRACT, WHOLE};

fn mutate(text: &mut String, rng: &mut StdRng) {
    let pieces = [
        "\n", "  ", "\t", ":", ": ", "- ", "[", "]", "{", "}", ",", "\"", "'", "&a ", "*a", "<<: ",
        "!", "|", ">", "#", "---\n", "null", "é", "\u{301}", "\u{feff}", "\0", "sep=", "../", "? ",
        "struct<",
    ];
    let start = text.floor_char_boundary(rng.random_range(0..=text.len()));
    let end = text.floor_char_boundary(start + rng.random_range(0..20));
    match rng.random_range(0..4) {
        0 => text.replace_range(start..end, ""),
        1 => text.insert_str(start, &text.clone()[start..end]),
        _ => text.insert_str(start, pieces.choose(rng).unwrap()),
    }
}

#[test]
fn a_mutated_definition_is_read_or_refused_at_a_real_place() {
    let mut refused = 0;
    for seed in 0..1_000 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let all = WHOLE.into_iter().chain([("orgs/a/contracts/reservas.yml", CONTRACT)]);
        let mut files: Vec<_> = all.map(|(path, text)| (path, text.to_owned())).collect();
        for _ in 0..rng.random_range(1..4) {
            mutate(&mut files.choose_mut(rng).unwrap().1, rng);
        }
        let bundle = Bundle::from_files(files.clone());
        let outcome =
            std::panic::catch_unwind(|| bundle.definition(Some(&"a".parse().unwrap())).err());
        let Some(problems) = outcome.unwrap_or_else(|_| panic!("seed {seed}")) else { continue };
        refused += 1;
        for problem in problems.iter() {
            let (_, text) = files.iter().find(|(path, _)| *path == problem.file).unwrap();
            let lines = 1..=text.lines().count() as u64 + 1;
            assert!(
                problem.line.is_none_or(|line| lines.contains(&line)),
                "seed {seed}: {problem}"
            );
        }
    }
    assert!((100..950).contains(&refused), "{refused} refused: the mutations test one side only");
}
