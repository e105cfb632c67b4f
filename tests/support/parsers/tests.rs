//! Seeded property tests: damaged files never panic, and resaved files read the same.

use super::*;
use crate::rng::{Purpose, Rng};

const AWKWARD: [&str; 16] = [
    "0",
    "-1",
    "2147483647",
    "-2147483648",
    "65536",
    "1e38",
    "1e-45",
    "nan",
    ",",
    ";",
    "#",
    "=",
    "\n",
    "[",
    "\"",
    "\u{feff}",
];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.below(choices.len())]
}

fn damage(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let start = rng.below(bytes.len() + 1);
    let end = (start + rng.below(12)).min(bytes.len());
    let next_number = (start..bytes.len()).find(|&at| bytes[at].is_ascii_digit());
    let (range, new) = match (rng.below(6), next_number) {
        (0..3, Some(at)) => (at..at + 1, pick(rng, &AWKWARD).into()),
        (3, _) => (start..end, Vec::new()),
        (4, _) => (start..start, bytes[start..end].to_vec()),
        _ => (start..end, (start..end).map(|_| rng.bits() as u8).collect()),
    };
    bytes.splice(range, new);
}

#[test]
fn damaged_files_are_refused_or_read_soundly() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("input");
    for (parser, index) in ALL.iter().zip(0..) {
        let sample = (parser.sample)();
        assert!((parser.exercise)(&sample, &path), "{}", parser.name);
        let accepted = (0..600).filter(|&case| {
            let (mut rng, mut bytes) =
                (Rng::new(1, Purpose::TestData, &[index, case]), sample.clone());
            (0..=rng.below(3)).for_each(|_| damage(&mut bytes, &mut rng));
            (parser.exercise)(&bytes, &path)
        });
        assert!((10..590).contains(&accepted.count()), "{} needs both outcomes", parser.name);
    }
}

/// The lines as another editor, on another system, would have saved them.
fn resave(lines: impl Iterator<Item = String>, rng: &mut Rng) -> Vec<u8> {
    let (end, mut text) = (pick(rng, &["\n", "\r\n", "\r", "\r\r\n"]), String::new());
    for line in lines {
        let [before, after] = [(); 2].map(|()| pick(rng, &["", "", " ", "\t", "\u{a0}"]));
        let comment = pick(rng, &["", "", " # café"]);
        text += &format!("{before}{line}{comment}{after}{}", end.repeat(1 + rng.below(2)));
    }
    let text = if rng.coin() { text.trim_end() } else { &text };
    let marked = format!("\u{feff}{text}");
    match rng.below(5) {
        0 => marked.into_bytes(),
        1 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        2 => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        3 => encoding_rs::WINDOWS_1252.encode(text).0.into_owned(),
        _ => text.into(),
    }
}

fn respell(value: &str, decimal_mark: &str, rng: &mut Rng) -> String {
    let Ok(number) = value.parse::<f64>() else { return value.to_owned() };
    let spellings = [value.to_owned(), format!("{number:e}"), format!("{number:+.6}")];
    spellings[rng.below(3)].replace('.', decimal_mark)
}

fn retype_settings(text: &str, rng: &mut Rng) -> Vec<u8> {
    let retype = |line: &str| {
        let (key, value) = line.split_once('=').unwrap_or((line, ""));
        let key = if rng.coin() { key.to_uppercase() } else { key.to_owned() };
        let (equals, mark) = (pick(rng, &["=", " = ", "\t=\u{a0}"]), pick(rng, &[".", ","]));
        match value {
            "" => key,
            // These take lists, in which a comma separates.
            _ if ["layers", "from"].contains(&key.to_lowercase().as_str()) => {
                format!("{key}{equals}{value},")
            }
            _ => format!("{key}{equals}{}", respell(value, mark, rng)),
        }
    };
    let lines: Vec<_> = text.lines().map(retype).collect();
    resave(lines.into_iter(), rng)
}

#[test]
fn retyped_settings_mean_the_same() {
    let model = |bytes: &[u8]| {
        let model = Model::from_cfg(&Cfg::parse(Path::new("a.cfg"), bytes).unwrap()).unwrap();
        let layers: Vec<_> =
            model.layers.iter().map(|layer| (&layer.kind, &layer.sources)).collect();
        format!("{:?}", (&model.net, layers, &model.warnings))
    };
    let data = |bytes: &[u8]| format!("{:?}", DataFile::parse(Path::new("a.data"), bytes).unwrap());
    for case in 0..100 {
        let rng = &mut Rng::new(2, Purpose::TestData, &[case]);
        assert_eq!(model(&retype_settings(CFG, rng)), model(CFG.as_bytes()), "case {case}");
        assert_eq!(data(&retype_settings(DATA, rng)), data(DATA.as_bytes()), "case {case}");
    }
}

#[test]
fn retyped_labels_mean_the_same() {
    let styles =
        [(" ", "."), ("\t", "."), (",", "."), (", ", "."), (";", "."), (";", ","), (" ", ",")];
    for case in 0..300 {
        let rng = &mut Rng::new(3, Purpose::TestData, &[case]);
        let (separator, mark) = pick(rng, &styles);
        let retype = |line: &str| {
            line.split(' ').map(|cell| respell(cell, mark, rng)).collect::<Vec<_>>().join(separator)
        };
        let lines: Vec<_> = LABELS.lines().map(retype).collect();
        let (truths, findings) = read_labels(&resave(lines.into_iter(), rng), false);
        assert_eq!((truths, findings.error()), (read_labels(LABELS.as_bytes(), false).0, None));
    }
}
