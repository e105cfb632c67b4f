//! Guesses what a misspelt word was meant to be.

use super::flags::{Flag, essence};
use strsim::damerau_levenshtein as edits;

/// The shortest word that can stand for a longer one.
const SHORTEST_ABBREVIATION: usize = 3;

/// The choice that `word` is most likely a slip for, if any is close. Earlier choices win ties.
pub fn nearest<'a>(word: &str, choices: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = essence(word);
    let distance = |choice: &str| {
        let choice = essence(choice);
        edits(&word, &choice).min(if abbreviates(&word, &choice) { 1 } else { usize::MAX })
    };
    let best = choices.min_by_key(|choice| distance(choice))?;
    (distance(best) <= word.len().div_ceil(3) && word.len() > 1).then_some(best)
}

/// The flag that `word` was all but surely meant to be, if a run without it would give another
/// result. This stops the run, so it is stricter than `nearest`.
pub fn costly_slip(word: &str, expected: &[Flag]) -> Option<Flag> {
    let word = essence(word);
    let names = |flag: Flag| flag.spec().names.iter().map(|name| essence(name));
    let is_abbreviated = |flag| names(flag).any(|name| abbreviates(&word, &name));
    let is_ambiguous = Flag::ALL.iter().filter(|&&flag| is_abbreviated(flag)).count() > 1;
    // As in `-thresh0.5`.
    let without_value = word.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let most_edits = if word.len() < SHORTEST_ABBREVIATION { 0 } else { (word.len() / 4).max(1) };
    let is_meant = |&flag: &Flag| {
        (is_abbreviated(flag) && !is_ambiguous)
            || names(flag).any(|name| name == without_value || edits(&word, &name) <= most_edits)
    };
    // Of two that are as close, the one that starts alike.
    let distance = |name: String| (edits(&word, &name), name.chars().next() != word.chars().next());
    let meant = expected.iter().copied().filter(is_meant);
    let closest = meant.min_by_key(|&flag| names(flag).map(distance).min());
    closest.filter(|flag| flag.changes_the_result())
}

fn abbreviates(word: &str, name: &str) -> bool {
    word.len() >= SHORTEST_ABBREVIATION && name.starts_with(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_find_their_flag_and_nonsense_none() {
        let names = || Flag::ALL.iter().map(|flag| flag.name());
        assert_eq!(nearest("-dont_shwo", names()), Some("dont_show"));
        assert_eq!(nearest("--tresh", names()), Some("thresh"));
        assert_eq!(nearest("-ext", names()), Some("ext_output"));
        assert_eq!(nearest("-frobnicate", names()), None);
    }

    #[test]
    fn only_close_slips_of_flags_that_matter_are_costly() {
        for (word, meant) in [
            ("-tresh", Flag::Thresh),
            ("-treshold", Flag::Thresh),
            ("-thresh0.5", Flag::Thresh),
            ("-mapp", Flag::Map),
            ("-iou", Flag::IouThresh),
            ("-iou_threshold", Flag::IouThresh),
            ("-i1", Flag::Gpu),
        ] {
            assert_eq!(costly_slip(word, Flag::ALL), Some(meant), "{word}");
        }
        for word in ["-save", "-dont_shwo", "-v", "-frobnicate"] {
            assert_eq!(costly_slip(word, Flag::ALL), None, "{word}");
        }
        assert_eq!(costly_slip("-mapp", &[Flag::Thresh]), None);
    }
}
