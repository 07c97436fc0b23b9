//! Damaged copies of real programs: each gets a diagnostic, or compiles through valid IR. `SEED` and `COUNT`
//! choose them.

use std::panic;
use std::path::Path;

use fastrand::Rng;
use itertools::Itertools;
use raddle_compiler::Argument;
use raddle_compiler::pipeline::{self, Options};

use crate::generate::chosen_seeds;
use crate::{Loaded, TARGETS, in_repository, programs, read};

const ODD_TOKENS: &str = "0 -1 1e999 0x 9223372036854775807 -9223372036854775808 18446744073709551615 4294967296 1_ 0.0 \
    nan inf None () [] [[]] (,) {} \"\" \" \"\\u \"é\" \\ é \u{0} \u{feff} || |a| _ : .. ... . .0 ** // << @ ; # \r \
    return break continue static const type import extern pub fn var u8 u64 str bool main print __at";

#[test]
fn no_damaged_program_makes_the_compiler_panic() {
    let paths =
        ["apps", "tests/cases", "tests/suite/programs"].into_iter().flat_map(|folder| programs(&in_repository(folder)));
    let texts = paths.map(|path| (read(&path).expect("it is readable"), path)).collect_vec();
    let corpus = texts.iter().map(|(text, _)| tokens(text)).collect_vec();
    let (mut staged, mut failed) = (0, Vec::new());
    for seed in chosen_seeds(300) {
        let mut rng = Rng::with_seed(seed);
        let chosen = rng.usize(..corpus.len());
        let mut mutant = corpus[chosen].clone();
        for _ in 0..[1, 1, 1, 2, 4][rng.usize(..5)] {
            let donor = if rng.bool() { chosen } else { rng.usize(..corpus.len()) };
            mutate(&mut mutant, &corpus[donor], &mut rng);
        }
        let text = mutant.concat();
        match panic::catch_unwind(|| compile(&texts[chosen].1, &text, seed)) {
            Ok(verdict) => staged += usize::from(verdict.is_ok()),
            Err(_) => {
                eprintln!("seed {seed}:\n{text}");
                failed.push(seed);
            }
        }
    }
    assert!(failed.is_empty(), "these seeds panic: {failed:?}");
    assert!(staged > 0, "no mutant gets past the front end");
}

fn compile(path: &Path, text: &str, seed: u64) -> Result<(), String> {
    let loaded = Loaded::new(path, text)?;
    for entry in loaded.module.entry_names() {
        let signature = loaded.module.signature(entry).map_err(|error| loaded.sources.render(&error, true))?;
        let arguments =
            signature.parameters.iter().map(|given| if given.is_static { Argument::Default } else { Argument::Input });
        let program = loaded.stage(entry, &arguments.collect_vec())?;
        let options = Options { target: TARGETS[seed as usize % 3], known: Vec::new(), fix_all: false };
        pipeline::compile(program, &loaded.sources, &options, &mut |_, program| assert_eq!(program.verify(), Ok(())));
    }
    Ok(())
}

/// Words and single marks, each with the spaces before it. Comment lines are left out, since damage there does nothing.
fn tokens(text: &str) -> Vec<&str> {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut tokens = Vec::new();
    for mut rest in text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with('#')) {
        while let Some((start, first)) = rest.char_indices().find(|&(_, letter)| letter != ' ') {
            let length = rest[start..].find(|letter| !is_word(letter)).unwrap_or(rest.len() - start);
            let token;
            (token, rest) = rest.split_at(start + length.max(first.len_utf8()));
            tokens.push(token);
        }
    }
    tokens
}

/// Most changes put a word for a word, or a bracketed part for another, so that many mutants reach the stager.
fn mutate<'a>(tokens: &mut Vec<&'a str>, donor: &[&'a str], rng: &mut Rng) {
    let is_word = |token: &&str| token.ends_with(char::is_alphanumeric);
    let mut word_in = |tokens: &[&str]| rng.choice(tokens.iter().positions(is_word).collect_vec());
    let (Some(word), Some(given)) = (word_in(tokens), word_in(donor)) else { return };
    let (at, from) = (rng.usize(..tokens.len()), rng.usize(..donor.len()));
    let odd = rng.choice(ODD_TOKENS.split(' ').collect_vec()).unwrap_or_default();
    let (range, replacement) = match rng.u8(..14) {
        0 => (at..at + 1, Vec::new()),
        1 => (at..at + rng.usize(..2), vec![odd]),
        2 => (at..at + 1, vec![donor[from]]),
        3 => (at..tokens.len().min(at + rng.usize(..400)), Vec::new()),
        4 => (at..at, donor[from..donor.len().min(from + rng.usize(1..5))].repeat(1 << rng.u8(..11))),
        5 | 6 => (word..word + 1, vec![" ", odd]),
        7 | 8 => (word..word + 1, vec![" ", donor[given]]),
        9 => (operand(tokens, word), [&[" "], &donor[operand(donor, given)]].concat()),
        10 => (operand(tokens, word), vec![" ", odd]),
        _ => {
            let wrappers = [
                ("[", "]"),
                ("(", ",)"),
                ("(-", ")"),
                ("", "[0]"),
                ("", "[:, None]"),
                ("", "[:0]"),
                ("u8(", ")"),
                ("f32(", ")"),
                ("bool(", ")"),
                ("[", " for _ in 0..0]"),
                ("sum(", ")"),
                ("(if false { return 0 } else {", "})"),
            ];
            let ((open, close), range) = (wrappers[rng.usize(..wrappers.len())], operand(tokens, word));
            (range.clone(), [&[" ", open], &tokens[range], &[close]].concat())
        }
    };
    tokens.splice(range, replacement);
}

/// A word, with the calls and subscripts that follow it.
fn operand(tokens: &[&str], word: usize) -> std::ops::Range<usize> {
    let mut depth = 0;
    let follows = tokens[word + 1..].iter().take_while(|token| {
        let was_inside = depth > 0;
        depth += i32::from(token.ends_with(['(', '['])) - i32::from(token.ends_with([')', ']']));
        was_inside || depth > 0
    });
    word..word + 1 + follows.count()
}
