//! The published models that are known by name. Accuracies are their authors' figures.

use std::path::Path;

pub struct Published {
    pub name: &'static str,
    pub bytes: u64,
    pub licence: &'static str,
    /// In percent, and the side of the input that it was measured at.
    pub accuracy: (f32, usize),
    pub source: &'static str,
    /// The hub states its own checksums.
    pub sha256: Option<&'static str>,
}

macro_rules! release {
    ($file:literal) => {
        concat!("https://github.com/AlexeyAB/darknet/releases/download/", $file)
    };
}

const YOLO_LICENCE: &str = "public domain";

/// Weights for the cfg of the same name, with their mAP50 on COCO.
pub const DETECTORS: [Published; 4] = [
    Published {
        name: "yolov3-tiny",
        bytes: 35_434_956,
        licence: YOLO_LICENCE,
        accuracy: (33.1, 416),
        source: "https://pjreddie.com/media/files/yolov3-tiny.weights",
        sha256: Some("dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c"),
    },
    Published {
        name: "yolov4-tiny",
        bytes: 24_251_276,
        licence: YOLO_LICENCE,
        accuracy: (40.2, 416),
        source: release!("darknet_yolo_v4_pre/yolov4-tiny.weights"),
        sha256: Some("cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87"),
    },
    Published {
        name: "yolov4",
        bytes: 257_717_640,
        licence: YOLO_LICENCE,
        accuracy: (65.7, 608),
        source: release!("darknet_yolo_v3_optimal/yolov4.weights"),
        sha256: Some("e8a4f6c62188738d86dc6898d82724ec0964d0eb9d2ae0f0a9d53d65d108d562"),
    },
    Published {
        name: "yolov7-tiny",
        bytes: 24_967_560,
        // Darknet's repository hosts the file, but YOLOv7's own is under this licence.
        licence: "GPL-3.0",
        accuracy: (52.8, 416),
        source: release!("yolov4/yolov7-tiny.weights"),
        sha256: Some("06be302b1564f2e2c3e1db1f5ec02477ac05d0ae82405a8c1b2b8e4111101b66"),
    },
];

macro_rules! backbone {
    ($name:literal, $bytes:literal, $top_1:literal) => {
        Published {
            name: $name,
            bytes: $bytes,
            licence: "Apache-2.0",
            accuracy: ($top_1, 224),
            source: concat!("https://huggingface.co/", $name),
            sha256: None,
        }
    };
}

/// One of each family on the hub, with their top-1 accuracy on ImageNet.
pub const BACKBONES: [Published; 5] = [
    backbone!("timm/mobilenetv3_small_100.lamb_in1k", 10_241_912, 67.7),
    backbone!("timm/resnet18.a1_in1k", 46_807_446, 71.5),
    backbone!("timm/resnet50.a1_in1k", 102_469_840, 80.4),
    backbone!("timm/convnext_tiny.fb_in1k", 114_374_272, 82.1),
    backbone!("microsoft/swin-tiny-patch4-window7-224", 113_412_768, 81.2),
];

/// The detector that `named` names, unless a file has that name.
pub fn detector(named: &Path) -> Option<&'static Published> {
    DETECTORS.iter().find(|model| named.as_os_str() == model.name && !named.is_file())
}

pub fn is_backbone(named: &Path) -> bool {
    BACKBONES.iter().any(|model| named.as_os_str() == model.name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cfg::shipped;
    use crate::download::checksum::Checksum;
    use crate::format::cfg::Cfg;
    use crate::model::Model;

    #[test]
    fn each_of_darknets_cfgs_has_weights_of_its_length_and_a_checksum() {
        assert_eq!(DETECTORS.map(|model| model.name), shipped::DARKNET_NAMES);
        for published in DETECTORS {
            let text = shipped::cfg(published.name).unwrap();
            let model = Model::from_cfg(&Cfg::parse(Path::new("a"), text.as_bytes()).unwrap());
            let tensors = model.unwrap().parameters.tensors;
            let stored = tensors.iter().filter(|tensor| tensor.role.is_stored());
            let floats: usize = stored.map(|tensor| tensor.param.len).sum();
            assert_eq!(20 + 4 * floats as u64, published.bytes, "{}", published.name);
            assert!(Checksum::parse(published.sha256.unwrap()).is_some());
        }
    }
}
