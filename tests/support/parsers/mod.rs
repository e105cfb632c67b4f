//! Each parser, with what must hold of whatever it accepts. The seeded tests beside this file and
//! the fuzzer in `fuzz/` both run them.

mod checkpoints;
#[cfg(test)]
mod tests;

use crate::format::cfg::Cfg;
use crate::format::coco::Coco;
use crate::format::data::DataFile;
use crate::format::findings::Findings;
use crate::format::state::{Array, StateFile};
use crate::format::voc::Voc;
use crate::format::weights::WeightsFile;
use crate::format::{labels, limits};
use crate::geometry::{Size, Truth};
use crate::model::{InputFormat, Model, Task, Variant};
use crate::ops::Constraints;
use std::path::Path;

pub struct Parser {
    pub name: &'static str,
    /// An input that is accepted.
    pub sample: fn() -> Vec<u8>,
    /// Panics on a fault, and says whether the input was accepted. It may write the path.
    pub exercise: fn(&[u8], &Path) -> bool,
}

const CFG: &str = include_str!("sample.cfg");
const DATA: &str =
    "classes=2\ntrain=train.txt\nvalid=valid.txt\nnames=obj.names\nbackup=backup\nsavelast=50\n";
const LABELS: &str = "0 0.5 0.25 0.125 0.375\n1 0.9 0.9 0.3 0.05\n1 0.1 0.1 0.4 0.2 0.3 0.6\n";
const COCO: &str = r#"{"images": [{"id": 1, "file_name": "a.jpg", "width": 9, "height": 8}],
"annotations": [{"image_id": 1, "category_id": 4, "bbox": [1, 2, 3.5, 4], "area": 9, "iscrowd": 0}],
"categories": [{"id": 0, "name": "pets"}, {"id": 4, "name": "cat", "supercategory": "pets"}]}"#;
const VOC: &str = "<annotation>\n<size><width>9</width><height>8</height></size>\n<object>\n\
    <name>cat</name><difficult>0</difficult>\n<bndbox><xmin>1</xmin><ymin>2</ymin>\n\
    <xmax>4.5</xmax><ymax>6</ymax></bndbox>\n</object>\n</annotation>\n";
/// The header of a model's safetensors.
const MODEL: &str = r#"{"__metadata__":{"format":"darknet","version":"1","names":"[\"cat\"]","seen":"64",
"cfg":"[net]\nwidth=32\nheight=32\nchannels=1\n[convolutional]\nfilters=6\nactivation=linear\n[yolo]\nclasses=1\nanchors=8,8"},
"0.bias":{"dtype":"F32","shape":[6],"data_offsets":[0,24]},
"0.weight":{"dtype":"F16","shape":[6,1,1,1],"data_offsets":[24,36]}}"#;
/// Without its first 16 bytes and its checksum.
const STATE: &[u8] = b"momentum\x08\0\0\0\0\0\0\0\0\0\x80?\0\0\0@run     P\0\0\0\0\0\0\0\
    01234567890123456789012345678901234567890123456789012345678901234567890123456789";

pub static ALL: [Parser; 10] = [
    Parser { name: "cfg", sample: || CFG.into(), exercise: cfg },
    Parser { name: "data", sample: || DATA.into(), exercise: data },
    Parser { name: "labels", sample: || LABELS.into(), exercise: labels },
    Parser { name: "coco", sample: || COCO.into(), exercise: coco },
    Parser { name: "voc", sample: || VOC.into(), exercise: voc },
    Parser {
        name: "weights",
        sample: || b"\0\0\0\0\x02\0\0\0\x05\0\0\0@\0\0\0\0\0\0\0\0\0\x80?".into(),
        exercise: weights,
    },
    Parser { name: "state", sample: || STATE.into(), exercise: state },
    Parser {
        name: "checkpoint",
        sample: checkpoints::sample_archive,
        exercise: checkpoints::checkpoint,
    },
    Parser { name: "pickle", sample: checkpoints::sample_pickle, exercise: checkpoints::pickle },
    Parser { name: "model", sample: || MODEL.into(), exercise: checkpoints::model_file },
];

fn cfg(bytes: &[u8], path: &Path) -> bool {
    let Ok(cfg) = Cfg::parse(path, bytes) else { return false };
    // Random input must not make us open files outside the scratch folder.
    let leaves_folder = |key| {
        let named = cfg.sections.iter().filter_map(|section| section.get::<String>(key).ok()?);
        named.into_iter().any(|name| name.contains(['/', '\\', '~']))
    };
    if leaves_folder("tree") || leaves_folder("map") {
        return false;
    }
    let Ok(model) = Model::from_cfg(&cfg) else { return false };
    let size = Size::new(model.net.input.width, model.net.input.height);
    let outputs = model.nodes.iter().map(|node| node.output).collect();
    assert_eq!(model.shapes(size), Ok(outputs));
    assert!(model.stored_floats(0..model.layers.len()) <= model.parameters.floats);
    assert!(model.layers.iter().all(|layer| layer.flops.is_finite()));
    let trained = Task::Train { iteration: 0, recompute: true };
    for task in [Task::Infer { keep_outputs: false }, trained] {
        let variant =
            Variant { size, images: model.net.mini_batch(), input: InputFormat::Pixels, task };
        if let Ok(lowered) = model.lower(variant, Constraints::NONE) {
            let heads = [model.heads().count(), model.trained_heads().count()];
            assert_eq!(lowered.heads.len(), heads[usize::from(task == trained)]);
        }
    }
    true
}

fn data(bytes: &[u8], path: &Path) -> bool {
    let Ok(data) = DataFile::parse(path, bytes) else { return false };
    assert!(data.classes.is_none_or(|classes| (1..=limits::CLASSES).contains(&classes)));
    assert!(data.save_weights != Some(0) && data.save_last != Some(0));
    assert!(data.warnings.len() <= 2 * limits::KEYS);
    true
}

fn read_labels(bytes: &[u8], clip: bool) -> (Vec<Truth>, Findings) {
    let mut reader = labels::Reader::new(labels::Rules { classes: 2, clip });
    let mut truths = Vec::new();
    reader.parse(Path::new("a.txt"), bytes, &mut truths);
    (truths, reader.finish())
}

fn labels(bytes: &[u8], _: &Path) -> bool {
    let ((cleaned, findings), (raw, raw_findings)) =
        (read_labels(bytes, true), read_labels(bytes, false));
    for Truth { rect, class } in &cleaned {
        let edges = [rect.left(), rect.top(), rect.right(), rect.bottom()];
        assert!(*class < 2 && rect.w > 0.0 && rect.h > 0.0);
        assert!(edges.iter().all(|edge| (-1e-6..=1.0 + 1e-6).contains(edge)), "{rect:?}");
    }
    // No box is lost without a word.
    let listed = findings.groups().iter().filter(|group| group.problem.list.is_some());
    let dropped: usize = listed.map(|group| group.count).sum();
    assert!(findings.error().is_some() || cleaned.len() + dropped == raw.len());
    assert_eq!(findings.error(), raw_findings.error());
    findings.error().is_none()
}

fn coco(bytes: &[u8], path: &Path) -> bool {
    let Ok(Some(coco)) = Coco::parse(path, bytes) else { return false };
    for annotation in coco.images.iter().flat_map(|image| &image.annotations) {
        assert!(coco.categories[annotation.category].has_boxes);
        assert!(annotation.bbox.iter().all(|value| value.is_finite()));
    }
    assert!(coco.names().iter().all(|name| !name.is_empty() && !name.contains('\n')));
    true
}

fn voc(bytes: &[u8], path: &Path) -> bool {
    let Ok(voc) = Voc::parse(path, &String::from_utf8_lossy(bytes)) else { return false };
    for object in &voc.objects {
        assert!(!object.name.is_empty() && object.bbox[2] >= 0.0 && object.bbox[3] >= 0.0);
    }
    true
}

fn put(path: &Path, bytes: &[u8]) {
    // Writing over a file makes some file systems wait for the disk.
    _ = std::fs::remove_file(path);
    std::fs::write(path, bytes).unwrap();
}

fn weights(bytes: &[u8], path: &Path) -> bool {
    put(path, bytes);
    let Ok(file) = WeightsFile::open(path) else { return false };
    let mut floats = vec![0.0; file.floats()];
    assert!(file.read(1, &mut floats).is_err() && file.read(usize::MAX, &mut [0.0]).is_err());
    let accepted = file.read(0, &mut floats).is_ok();
    let Some(body) = bytes.get(file.header.bytes() as usize..) else { return false };
    assert!(body.starts_with(bytemuck::cast_slice(&floats)));
    assert_eq!(accepted, floats.iter().all(|float| float.is_finite()));
    accepted
}

/// The input is also tried under the right magic and checksum, which chance would never find.
fn state(bytes: &[u8], path: &Path) -> bool {
    let mut sealed = [b"darknetstate\x01\0\0\0", bytes].concat();
    sealed.extend(xxhash_rust::xxh3::xxh3_64(&sealed).to_le_bytes());
    let accepts = |bytes: &[u8]| {
        put(path, bytes);
        let Ok(file) = StateFile::open(path) else { return false };
        for array in Array::ALL {
            assert!(file.floats(array) <= bytes.len() / 4);
            let mut floats = vec![0.0; file.floats(array)];
            file.read(array, 0, &mut floats).unwrap();
            assert!(file.read(array, 1, &mut floats).is_err());
            assert!(file.read(array, usize::MAX, &mut [0.0]).is_err());
        }
        true
    };
    accepts(bytes) | accepts(&sealed)
}
