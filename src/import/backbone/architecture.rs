//! The cfg sections of each family of backbones, and the sizes that timm names.

use crate::import::sections::{Section, joined};

pub const SUPPORTED: &str = "use timm's resnet18, 34, 50, 101 or 152, mobilenetv3_small_100 or \
    large_100, convnext_tiny to large or swin_tiny to large; or a resnet, convnext or swin of \
    transformers";

/// The values of `Architecture::rate` for backbones with batch norm, and with layer norm.
const BATCH_NORM_RATE: f64 = 0.25;
const LAYER_NORM_RATE: f64 = 0.1;

/// One number for each of a backbone's four stages.
pub type Stages = [usize; 4];

pub struct Architecture {
    pub name: &'static str,
    /// The stem, and then the stages.
    pub sections: Vec<Section>,
    /// The layers whose outputs have the strides 8, 16 and 32.
    pub levels: [usize; 3],
    /// The channels at stride 8 of a neck that suits it.
    pub neck_width: usize,
    /// The factor on the new layers' learning rate at which it is fine-tuned.
    pub rate: f64,
}

#[derive(Clone, Copy)]
pub struct Swin {
    pub width: usize,
    pub depths: Stages,
    pub heads: Stages,
    pub window: usize,
    /// The last block's rate of stochastic depth.
    pub drop_path: f64,
    /// timm rolls a map and then pads it; transformers pads first.
    pub rolls_first: bool,
}

/// A stage of MobileNetV3: filters, stride, size, each block's inner width, and whether it squeezes.
type MobileStage = (usize, usize, usize, &'static [usize], bool);

const MOBILENET_SMALL: &[MobileStage] = &[
    (16, 2, 3, &[], true),
    (24, 2, 3, &[72, 88], false),
    (40, 2, 5, &[96, 240, 240], true),
    (48, 1, 5, &[120, 144], true),
    (96, 2, 5, &[288, 576, 576], true),
];
const MOBILENET_LARGE: &[MobileStage] = &[
    (16, 1, 3, &[], false),
    (24, 2, 3, &[64, 72], false),
    (40, 2, 5, &[72, 120, 120], true),
    (80, 2, 3, &[240, 200, 184, 184], false),
    (112, 1, 3, &[480, 672], true),
    (160, 2, 5, &[672, 960, 960], true),
];

fn stem(backbone: &str, filters: usize) -> Section {
    Section::new("stem").key("backbone", backbone).key("filters", filters)
}

fn doubling(first: usize) -> Stages {
    [first, 2 * first, 4 * first, 8 * first]
}

/// Adds stage number `index`'s part of rates that rise evenly over all blocks, from 0 to `last`.
fn with_drop_path(stage: Section, index: usize, depths: Stages, last: f64) -> Section {
    if last == 0.0 {
        return stage;
    }
    let (before, all): (usize, usize) = (depths[..index].iter().sum(), depths.iter().sum());
    let rate = |block: usize| format!("{:.4}", last * block as f64 / (all - 1) as f64);
    stage.key("drop_path", joined([rate(before), rate(before + depths[index] - 1)], ","))
}

impl Architecture {
    /// The architecture of this name in timm.
    pub fn of_timm(name: &str) -> Option<Self> {
        let basic = |depths| Self::resnet(64, doubling(64), depths, "basic");
        let bottleneck = |depths| Self::resnet(64, doubling(256), depths, "bottleneck");
        let width = |size: &str| match size {
            "tiny" | "small" => Some(96),
            "base" => Some(128),
            "large" => Some(192),
            _ => None,
        };
        Some(match name.split('_').collect::<Vec<_>>()[..] {
            ["resnet18"] => basic([2, 2, 2, 2]),
            ["resnet34"] => basic([3, 4, 6, 3]),
            ["resnet50"] => bottleneck([3, 4, 6, 3]),
            ["resnet101"] => bottleneck([3, 4, 23, 3]),
            ["resnet152"] => bottleneck([3, 8, 36, 3]),
            ["mobilenetv3", "small", "100"] => Self::mobilenet(MOBILENET_SMALL, 2, [2, 4, 6]),
            ["mobilenetv3", "large", "100"] => Self::mobilenet(MOBILENET_LARGE, 3, [3, 5, 7]),
            ["convnext", size] => {
                let third = if size == "tiny" { 9 } else { 27 };
                Self::convnext(doubling(width(size)?), [3, 3, third, 3], 0.0)
            }
            ["swin", size, "patch4", window, "224" | "384"] => Self::swin(Swin {
                width: width(size)?,
                depths: [2, 2, if size == "tiny" { 6 } else { 18 }, 2],
                heads: doubling(width(size)? / 32),
                window: window.strip_prefix("window")?.parse().ok()?,
                drop_path: 0.1,
                rolls_first: true,
            }),
            _ => return None,
        })
    }

    /// A stem and four stages, of which all but the first halve the map. `finish` adds a stage's
    /// other keys.
    fn of_four_stages(
        (name, section, rate): (&'static str, &'static str, f64),
        stem_width: usize,
        (widths, depths): (Stages, Stages),
        finish: impl Fn(Section, usize) -> Section,
    ) -> Self {
        let stages = (0..4).map(|index| {
            let stage = Section::new(section).key("filters", widths[index]);
            let stage = stage.key("repeats", depths[index]);
            finish(if index == 0 { stage } else { stage.key("stride", 2) }, index)
        });
        let sections = [stem(section, stem_width)].into_iter().chain(stages).collect();
        let neck_width = if widths[3] > 512 { 128 } else { 64 };
        Self { name, sections, levels: [2, 3, 4], neck_width, rate }
    }

    pub fn resnet(stem_width: usize, widths: Stages, depths: Stages, unit: &str) -> Self {
        let finish = |stage: Section, _| stage.key("unit", unit);
        Self::of_four_stages(
            ("ResNet", "resnet", BATCH_NORM_RATE),
            stem_width,
            (widths, depths),
            finish,
        )
    }

    pub fn convnext(widths: Stages, depths: Stages, drop_path: f64) -> Self {
        let finish = |stage, index| with_drop_path(stage, index, depths, drop_path);
        Self::of_four_stages(
            ("ConvNeXt", "convnext", LAYER_NORM_RATE),
            widths[0],
            (widths, depths),
            finish,
        )
    }

    pub fn swin(Swin { width, depths, heads, window, drop_path, rolls_first }: Swin) -> Self {
        let finish = |stage: Section, index: usize| {
            let stage = stage.key("heads", heads[index]).key("size", window);
            with_drop_path(stage.flag("roll_first", rolls_first, true), index, depths, drop_path)
        };
        Self::of_four_stages(
            ("Swin", "swin", LAYER_NORM_RATE),
            width,
            (doubling(width), depths),
            finish,
        )
    }

    /// The first `rectified` stages have ReLU.
    fn mobilenet(stages: &[MobileStage], rectified: usize, levels: [usize; 3]) -> Self {
        let mut sections = vec![stem("mobilenet", 16)];
        for (index, &(filters, stride, size, hidden, squeezes)) in stages.iter().enumerate() {
            let stage = Section::new("mobilenet").key("filters", filters);
            let stage = match hidden {
                [] => stage.key("unit", "separable"),
                widths => stage.key("hidden", joined(widths, ",")),
            };
            let stage = stage.unless("stride", stride, 1).key("size", size);
            let stage = stage.flag("squeeze", squeezes, false);
            sections.push(if index < rectified { stage.key("activation", "relu") } else { stage });
        }
        let last = 6 * stages[stages.len() - 1].0;
        sections.push(Section::new("mobilenet").key("filters", last).key("unit", "conv"));
        Self { name: "MobileNetV3", sections, levels, neck_width: 64, rate: BATCH_NORM_RATE }
    }

    /// Adds the statistics by which the stem normalises each channel of the image.
    pub fn with_statistic(mut self, key: &str, values: [f64; 3]) -> Self {
        let stem = self.sections.remove(0).key(key, joined(values, ","));
        self.sections.insert(0, stem);
        self
    }
}
