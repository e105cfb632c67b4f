//! Parses the augmentation keys of `[net]`.

use crate::format::keys::Choice;
use crate::format::training_keys::TrainingKeys;
use crate::model::{Affine, Augment};

const IS_AFFINE: Choice<bool> =
    Choice { words: &[("darknet", false), ("affine", true)], default: false, fallback: None };

const MULTIPLIES_HUE: Choice<bool> =
    Choice { words: &[("add", false), ("multiply", true)], default: false, fallback: None };

const AFFINE_KEYS: [&str; 6] = ["zoom", "translate", "hsv_h", "hsv_h_mode", "hsv_s", "hsv_v"];

/// A key of Darknet's augmentation, the value at which it does nothing, and its affine counterpart.
type DarknetKey = (&'static str, f32, Option<&'static str>);

const DARKNET_NET_KEYS: [DarknetKey; 9] = [
    ("hue", 0.0, Some("hsv_h")),
    ("saturation", 1.0, Some("hsv_s")),
    ("exposure", 1.0, Some("hsv_v")),
    ("quarter_turns", 0.0, None),
    ("mosaic_bound", 0.0, None),
    ("mixup", 0.0, None),
    ("cutmix", 0.0, None),
    ("blur", 0.0, None),
    ("gaussian_noise", 0.0, None),
];

const DARKNET_HEAD_KEYS: [DarknetKey; 2] =
    [("jitter", 0.0, Some("translate")), ("resize", 1.0, Some("zoom"))];

pub fn parse(training: &mut TrainingKeys, letter_box: bool) -> Augment {
    let is_affine = training.word("augmentation", &IS_AFFINE);
    let has_epochs = training.section.has("epochs");
    let common = Augment {
        flip: training.flag("flip", true),
        vertical_flip: training.flag("vertical_flip", false),
        mosaic: training.flag("mosaic", is_affine),
        close_mosaic: training
            .iterations("close_mosaic", if is_affine && has_epochs { 10 } else { 0 }),
        rect: training.flag("rect", false),
        ..Augment::default()
    };
    for (key, is_set) in [("close_mosaic", common.close_mosaic > 0), ("rect", common.rect)] {
        if is_set && !has_epochs {
            let error = training.section.error(key, format!("`{key}` needs a run by epochs"));
            training.fail(error.remedy("set epochs= in place of max_batches=, or delete the line"));
        }
    }
    if common.rect && !letter_box {
        let cause = "rect=1 keeps the aspect ratio of images, and detection would stretch them";
        training.fail(training.section.error("rect", cause).remedy("set letter_box=1 in [net]"));
    }
    if is_affine {
        Augment { affine: Some(affine(training)), ..common }
    } else {
        darknet(training, common)
    }
}

/// Refuses the keys of a head that `augment` would ignore.
pub fn check_head(training: &mut TrainingKeys, augment: &Augment) {
    if augment.affine.is_some() {
        refuse_darknet_keys(training, &DARKNET_HEAD_KEYS);
    }
}

fn affine(training: &mut TrainingKeys) -> Affine {
    refuse_darknet_keys(training, &[&DARKNET_NET_KEYS[..], &DARKNET_HEAD_KEYS].concat());
    Affine {
        zoom: training.float_within("zoom", 0.5, 0.0..=0.99),
        translate: training.float_within("translate", 0.1, 0.0..=1.0),
        hue: training.float_within("hsv_h", 0.015, 0.0..=1.0),
        multiplies_hue: training.word("hsv_h_mode", &MULTIPLIES_HUE),
        saturation: training.float_within("hsv_s", 0.7, 0.0..=1.0),
        value: training.float_within("hsv_v", 0.4, 0.0..=1.0),
    }
}

fn refuse_darknet_keys(training: &mut TrainingKeys, keys: &[DarknetKey]) {
    let set = keys.iter().filter(|&&(key, neutral, _)| training.float(key, neutral) != neutral);
    let (idle, counterparts): (Vec<_>, Vec<_>) = set.map(|&(key, _, other)| (key, other)).unzip();
    let counterparts: Vec<_> = counterparts.into_iter().flatten().collect();
    let instead = match counterparts[..] {
        [] => String::new(),
        [other] => format!("; `{other}` in [net] takes its place"),
        _ => format!("; `{}` in [net] take their place", counterparts.join("`, `")),
    };
    refuse_idle(training, &idle, "with augmentation=affine", &instead);
}

/// One error names all the keys, so that one edit mends the cfg.
fn refuse_idle(training: &mut TrainingKeys, keys: &[&str], circumstance: &str, instead: &str) {
    let Some(first) = keys.first() else { return };
    let (have, lines) = if keys.len() == 1 { ("has", "line") } else { ("have", "lines") };
    let cause = format!("`{}` {have} no effect {circumstance}", keys.join("`, `"));
    let error = training.section.error(first, cause);
    training.fail(error.remedy(format!("delete the {lines}{instead}")));
}

fn darknet(training: &mut TrainingKeys, common: Augment) -> Augment {
    let section = training.section;
    section.accept(&AFFINE_KEYS);
    let idle: Vec<_> = AFFINE_KEYS.into_iter().filter(|key| section.has(key)).collect();
    let instead = ", or set augmentation=affine in [net]";
    refuse_idle(training, &idle, "in Darknet's augmentation", instead);
    let [saturation, exposure] = ["saturation", "exposure"].map(|key| {
        let value = training.float_within(key, 1.0, 0.0..=1000.0);
        if value == 0.0 { 1.0 } else { value }
    });
    let cutmix = training.flag("cutmix", false);
    if cutmix {
        let cause = "cutmix=1 does nothing but turn mixup off";
        training.warn(section.error("cutmix", cause).remedy("use mosaic=1 in a detector"));
    }
    Augment {
        quarter_turns: training.flag("quarter_turns", false),
        mosaic_bound: training.flag("mosaic_bound", false),
        mixup: training.flag("mixup", false) && !common.mosaic && !cutmix,
        saturation,
        exposure,
        hue: training.float_within("hue", 0.0, -1000.0..=1000.0).abs(),
        blur: training.count("blur", 0, 0..=255) as u32,
        gaussian_noise: training.count("gaussian_noise", 0, 0..=255).min(127) as u32,
        ..common
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::cfg::Cfg;
    use crate::format::training_keys::TrainingProblems;

    fn parsed(keys: &str) -> (Augment, Vec<String>) {
        let text = format!("[net]\n{}", keys.replace(' ', "\n"));
        let cfg = Cfg::parse("a.cfg".as_ref(), text.as_bytes()).unwrap();
        let mut problems = TrainingProblems::default();
        let training = &mut TrainingKeys { section: &cfg.sections[0], problems: &mut problems };
        let augment = parse(training, keys.contains("letter_box=1"));
        (augment, problems.errors.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn affine_defaults_to_the_usual_recipe() {
        let (augment, errors) = parsed("augmentation=affine epochs=100 hue=0 exposure=1");
        let Affine { zoom, translate, hue, multiplies_hue, saturation, value } =
            augment.affine.unwrap();
        assert_eq!([zoom, translate, hue, saturation, value], [0.5, 0.1, 0.015, 0.7, 0.4]);
        assert!(errors.is_empty() && augment.flip && !augment.rect && !multiplies_hue);
        assert_eq!([89, 90].map(|epoch| augment.has_mosaic_in(epoch, 100)), [true, false]);
        assert_eq!(parsed("augmentation=affine").1, [""; 0]);
        assert_eq!(parsed("").0, Augment { flip: true, ..Augment::default() });
    }

    #[test]
    fn a_key_that_would_be_ignored_is_an_error_at_its_line() {
        for (keys, words) in [
            ("augmentation=affine saturation=1.5", "`hsv_s` in [net] takes its place"),
            ("augmentation=affine jitter=.3", "`translate` in [net] takes its place"),
            ("augmentation=affine mixup=1", "no effect with augmentation=affine"),
            ("augmentation=affine zoom=1", "out of range"),
            ("flip=1 augmentation=afine", "did you mean augmentation=affine?"),
            ("flip=1 hsv_v=.4", "set augmentation=affine"),
            ("mosaic=1 close_mosaic=10", "needs a run by epochs"),
            ("letter_box=1 rect=1", "needs a run by epochs"),
            ("epochs=3 rect=1", "set letter_box=1"),
        ] {
            let errors = parsed(keys).1;
            assert!(
                matches!(&errors[..], [only] if only.starts_with("a.cfg:3: ") && only.contains(words)),
                "{errors:?}"
            );
        }
    }
}
