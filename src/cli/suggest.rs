//! Finds the nearest flag or command for a "did you mean" message. It is only ever a hint.

use super::flags::{Flag, normalize};
use super::{COMMANDS, Command, detector};

/// The least normalised edit similarity for a suggestion: at most two letters in five may differ.
const MIN_SIMILARITY: f64 = 0.6;

/// The names that other YOLO programs use for the equivalent flags.
#[rustfmt::skip]
const FOREIGN_NAMES: &[(&str, Flag)] = &[
    ("conf", Flag::Thresh), ("confidence", Flag::Thresh), ("conf_thres", Flag::Thresh),
    ("score", Flag::Thresh), ("iou", Flag::IouThresh), ("iou_threshold", Flag::IouThresh),
    ("iou", Flag::Nms), ("iou_threshold", Flag::Nms), ("device", Flag::Gpu),
    ("batch_size", Flag::Batch), ("imgsz", Flag::Size), ("workers", Flag::LoaderThreads),
    ("save_txt", Flag::SaveLabels), ("output", Flag::Out),
];

/// Ultralytics' names for commands.
const FOREIGN_COMMANDS: [(&str, &Command); 2] =
    [("val", &detector::MAP), ("predict", &detector::DETECT)];

/// Our names and other programs' for the flags in `among`.
fn flag_names(among: &[Flag]) -> impl Iterator<Item = (&'static str, Flag)> {
    let names =
        among.iter().flat_map(|&flag| flag.spec().names.iter().map(move |&name| (name, flag)));
    names.chain(FOREIGN_NAMES.iter().copied().filter(|name| among.contains(&name.1)))
}

pub fn flag_named(word: &str, among: &[Flag]) -> Option<Flag> {
    flag_names(among).find(|&(name, _)| name == word).map(|(_, flag)| flag)
}

pub fn nearest_flag(word: &str, among: &[Flag]) -> Option<Flag> {
    nearest(word, flag_names(among))
}

/// Compares `word` with the last word of each command's name.
pub fn nearest_command(word: &str) -> Option<&'static Command> {
    let last_word = |command: &Command| command.name.rsplit(' ').next().unwrap_or_default();
    let ours = COMMANDS.iter().map(|command| (last_word(command), command));
    nearest(word, ours.chain(FOREIGN_COMMANDS))
}

/// Returns the choice whose name is most similar to `word`. Earlier choices win ties.
fn nearest<T>(word: &str, choices: impl Iterator<Item = (&'static str, T)>) -> Option<T> {
    let similarity =
        |name| strsim::normalized_damerau_levenshtein(&normalize(word), &normalize(name));
    let best =
        choices.map(|(name, meant)| (similarity(name), meant)).min_by(|a, b| b.0.total_cmp(&a.0));
    best.filter(|best| best.0 >= MIN_SIMILARITY).map(|best| best.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_misses_and_other_programs_names_find_their_flag() {
        for (word, meant) in [
            ("-tresh", Flag::Thresh),
            ("-treshold", Flag::Thresh),
            ("-thresh0.5", Flag::Thresh),
            ("--conf-thresh", Flag::Thresh),
            ("-mapp", Flag::Map),
            ("-letter", Flag::LetterBox),
            ("-iou", Flag::IouThresh),
            ("-iou_threshold", Flag::IouThresh),
        ] {
            assert_eq!(nearest_flag(word, Flag::ALL), Some(meant), "{word}");
        }
        assert_eq!(nearest_flag("-iou", &[Flag::Thresh, Flag::Nms]), Some(Flag::Nms));
        for word in ["-save", "-v", "-frobnicate"] {
            assert_eq!(nearest_flag(word, Flag::ALL), None, "{word}");
        }
    }
}
