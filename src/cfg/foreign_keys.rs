//! Refuses Ultralytics' names for settings, which would otherwise be ignored. Darknet ignores
//! unknown keys, so a cfg that uses nothing newer than Darknet is left alone.

use super::sections;
use crate::error::Error;
use crate::format::cfg::{Cfg, Section};

/// Any of these in `[net]` marks the recipe of the newer models.
const RECIPE_KEYS: [&str; 3] = ["epochs", "optimizer", "augmentation"];

/// Each key, and what takes its place.
const COUNTERPARTS: &[(&str, &str)] = &[
    ("imgsz", "`width` and `height` in [net]"),
    ("nbs", "`batch` in [net]"),
    ("max_epochs", "`epochs` in [net]"),
    ("lr0", "`learning_rate` in [net]"),
    ("lrf", "`final_rate` in [net]"),
    ("weight_decay", "`decay` in [net]"),
    ("warmup_bias_lr", "`warmup_bias_rate` in [net]"),
    ("scale", "`zoom` in [net]"),
    ("fliplr", "`flip` (0 or 1) in [net]"),
    ("flipud", "`vertical_flip` (0 or 1) in [net]"),
    ("multi_scale", "`random` in the head"),
    ("box", "`box_gain` in the head"),
    ("cls", "`class_gain` in the head"),
    ("dfl", "`distance_gain` in [detect]"),
    ("iou", "`nms_threshold` in the head, or the flag -nms"),
    ("max_det", "`max_detections` in the head"),
    ("conf", "the flag -thresh"),
    ("device", "the flag -gpus or -nogpu"),
    ("amp", "the variable DARKNET_PRECISION=mixed"),
    ("seed", "the flag -seed"),
    ("workers", "the flag -loader_threads"),
    ("cache", "the flag -cache"),
    ("save_period", "the flag -saveweights"),
    ("val", "the flag -mAP_epochs"),
    ("project", "`backup` in the .data"),
    ("name", "`backup` in the .data"),
];

/// `mixup` and `cutmix` are Darknet's keys too, and are refused where augmentation is read.
const UNSUPPORTED: [&str; 8] =
    ["time", "cos_lr", "single_cls", "fraction", "degrees", "shear", "perspective", "copy_paste"];

/// An error for each such key in `[net]` or in the last section, which is the head.
pub fn errors(cfg: &Cfg) -> Vec<Error> {
    let [net, .., head] = &cfg.sections[..] else { return Vec::new() };
    let is_newer = RECIPE_KEYS.iter().any(|key| net.has(key))
        || cfg.sections.iter().any(|section| sections::is_newer(&section.name));
    [net, head].into_iter().filter(|_| is_newer).flat_map(errors_in).collect()
}

fn errors_in(section: &Section) -> impl Iterator<Item = Error> {
    let has_own_scale = section.name == "upsample"
        || section.has("policy") && section.get("policy") == Ok(Some("step".to_owned()));
    let is_foreign = move |key: &str| section.has(key) && !(key == "scale" && has_own_scale);
    let renamed = COUNTERPARTS.iter().filter(move |(key, _)| is_foreign(key)).map(|(key, ours)| {
        section.error(key, format!("`{key}` is not a key here")).remedy(format!("use {ours}"))
    });
    let unsupported = UNSUPPORTED.into_iter().filter(|key| section.has(key)).map(|key| {
        section.error(key, format!("`{key}` is not supported")).remedy("delete the line")
    });
    renamed.chain(unsupported)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cfg::shipped;
    use crate::model::Model;

    /// A shipped cfg with one more line in `[net]` and in the head.
    fn load(name: &str, in_net: &str, in_head: &str) -> Result<Model, String> {
        let text = shipped::cfg(name).unwrap().replacen("[net]", &format!("[net]\n{in_net}"), 1);
        let cfg = Cfg::parse("a.cfg".as_ref(), format!("{text}\n{in_head}").as_bytes()).unwrap();
        Model::from_cfg(&cfg).map_err(|error| error.to_string())
    }

    #[test]
    fn ultralytics_keys_name_ours_unless_the_cfg_is_darknets() {
        for (name, in_net, in_head, words) in [
            ("yolo11n", "scale=0.9", "", "a.cfg:2: `scale` is not a key here; use `zoom`"),
            ("yolo11n", "cos_lr=True", "", "`cos_lr` is not supported"),
            ("yolov5n", "", "cls=0.3", "use `class_gain`"),
            ("yolov4-tiny", "epochs=2\nimgsz=128", "", "use `width` and `height`"),
        ] {
            let error = load(name, in_net, in_head).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
        load("yolov4-tiny", "scale=0.9\nimgsz=128", "cls=1").unwrap();
        load("yolov4-tiny", "epochs=2\npolicy=step\nscale=0.9", "").unwrap();
    }

    #[test]
    fn ultralytics_values_are_taken_or_answered() {
        let errors = |line| load("yolo11n", line, "").unwrap().training.errors;
        let in_head = load("yolo11n", "", "jitter=.3").unwrap().training.errors;
        assert!(in_head[0].to_string().contains("`translate` in [net] takes its place"));
        assert_eq!(errors("optimizer=MuSGD\nmodel_size=S\naugmentation=Affine"), []);
        for (line, words) in [
            ("optimizer=SGD", "did you mean optimizer=nesterov?"),
            ("optimizer=AdamW\nwarmup_momentum=.8", "no effect with optimizer=adamw"),
            ("flip=0.5", "write 0 or 1"),
            ("rect=True", "write 0 or 1"),
            ("batch=1", "subdivisions=64"),
            ("augmentation=darknet", "`hsv_s`, `hsv_v` have no effect"),
            ("hue=.1\nblur=1", "`hue`, `blur` have no effect"),
        ] {
            let error = errors(line)[0].to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
