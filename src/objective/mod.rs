//! The kinds of detection head, one folder each. An objective holds a head's options, and defines
//! how true boxes are assigned, the loss, and how outputs are decoded, in Rust and in ONNX.

pub mod anchors;
mod ciou;
mod levels;
mod loss;
pub mod region;
pub mod task_aligned;
pub mod yolo;
pub mod yolov5;

pub use loss::{Loss, LossPart, LossScales};

use crate::error::{Error, Result, Warning};
use crate::format::cfg::Section;
use crate::format::training_keys::{TrainingKeys, TrainingProblems};
use crate::geometry::Rect;
use crate::onnx::{Builder, Value};
use crate::ops::backend::conformance::Suite;
use crate::ops::{BoxCoding, BoxLevel, BoxRow, Grids, HeadKernels, LossSums};
use anchors::Anchors;
use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The heads that are a cfg section of their own. `task_aligned` and `yolov5` belong to sections
/// that also hold convolutions, and those call their `parse`.
pub const KINDS: &[Kind] = &[yolo::KIND, region::KIND];

/// The entry in `KINDS` for one kind of head.
pub struct Kind {
    /// The names of its cfg sections, in lower case.
    pub sections: &'static [&'static str],
    pub parse: fn(&mut HeadSection<'_>) -> Result<Arc<dyn Objective>>,
    /// Adds its conformance cases, which compare each backend's kernels with the reference.
    pub add_cases: fn(&mut Suite),
}

/// A head and its options. Backends run its assignment and its loss through [`HeadKernels`].
pub trait Objective: HeadKernels + Any {
    fn classes(&self) -> usize;

    /// The number of channels that the head expects in each of its feature maps.
    fn channels(&self) -> Vec<usize>;

    /// The anchors of one of Darknet's heads, which read one feature map each.
    fn anchors(&self) -> Option<&Anchors> {
        None
    }

    fn boxes_per_cell(&self) -> usize {
        self.anchors().map_or(1, |anchors| anchors.mask.len())
    }

    /// The named parts of the loss, in the order of the first floats of the head's `LossSums`.
    fn loss_parts(&self) -> &'static [LossPart] {
        &[]
    }

    /// The head's part of the printed loss, summed over the images of one mini-batch.
    fn printed_loss(&self, sums: &LossSums) -> f32 {
        sums.0[..self.loss_parts().len()].iter().sum()
    }

    fn loss_scales(&self) -> LossScales {
        LossScales::FOR_SUMS
    }

    /// Whether the head's loss is left out of what is printed.
    fn is_auxiliary(&self) -> bool {
        false
    }

    /// Decodes one image's outputs, and adds the boxes to `boxes`.
    fn decode(&self, grids: &Grids, outputs: &[f32], mode: Decoding<'_>, boxes: &mut dyn Boxes);

    /// Describes each level, without its place in the outputs, so that a device finds the boxes that
    /// `decode` does. With `None`, the outputs go to the host.
    fn box_levels(&self, _grids: &Grids) -> Option<Vec<BoxLevel>> {
        None
    }

    /// Adds ONNX nodes that turn the NCHW `inputs` into boxes `[batch, boxes, 4]` and scores
    /// `[batch, boxes, classes]`.
    fn onnx(&self, builder: &mut Builder, grids: &Grids, inputs: &[Value]) -> [Value; 2];
}

impl dyn Objective {
    /// Gives access to a concrete head, for example to print its line of Darknet's training log.
    pub fn downcast<T: Objective>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}

#[allow(dead_code, reason = "only tests and a GPU's self-check run them")]
pub fn add_cases(suite: &mut Suite) {
    KINDS.iter().for_each(|kind| (kind.add_cases)(suite));
    task_aligned::add_cases(suite);
    yolov5::add_cases(suite);
}

/// A head's layer number and objective, with the sizes of its feature maps at one input size.
#[derive(Clone, Debug)]
pub struct Head {
    pub layer: usize,
    pub objective: Arc<dyn Objective>,
    pub grids: Grids,
}

impl Head {
    pub fn outputs_per_image(&self) -> usize {
        let levels = self.grids.levels.iter().zip(self.objective.channels());
        levels.map(|(cells, channels)| cells.area() * channels).sum()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Decoding<'a> {
    /// A score at or below the threshold becomes 0.
    pub threshold: f32,
    /// For a `[region]` head with a tree: class `i` scores as node `class_map[i]`.
    pub class_map: Option<&'a [u32]>,
}

pub trait Boxes {
    /// Adds a box, and returns its score for each class, all 0, to be filled in.
    fn add(&mut self, candidate: Candidate) -> &mut [f32];
}

/// A predicted box, without its class scores.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Candidate {
    pub rect: Rect,
    pub objectness: f32,
    pub gaussian: Option<Uncertainty>,
}

impl Candidate {
    /// A box that a device has found on `level`.
    pub fn of_row(row: BoxRow, level: &BoxLevel) -> Self {
        use yolo::YoloPoint::{Center, LeftTop, RightBottom};
        let shift = if let BoxCoding::Anchored(coding) = &level.coding {
            coding.gaussian_shift
        } else {
            None
        };
        let point =
            [Center, LeftTop, RightBottom].into_iter().find(|point| Some(point.shift()) == shift);
        let gaussian = point.map(|point| Uncertainty { values: row.uncertainties, point });
        Self { rect: row.rect, objectness: row.objectness, gaussian }
    }
}

/// What a Gaussian head adds to a box.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Uncertainty {
    /// The uncertainties of x, y, w and h.
    pub values: [f32; 4],
    pub point: yolo::YoloPoint,
}

/// A head's cfg section, and where to report its faults. The caller reads the keys of all heads.
pub struct HeadSection<'a> {
    pub section: &'a Section,
    pub cfg: &'a Path,
    pub classes: usize,
    /// Errors that do not stop the parsing, so that all are reported at once.
    pub errors: &'a mut Vec<Error>,
    pub warnings: &'a mut Vec<Warning>,
    pub problems: &'a mut TrainingProblems,
}

impl HeadSection<'_> {
    pub fn training(&mut self) -> TrainingKeys<'_> {
        TrainingKeys { section: self.section, problems: self.problems }
    }

    /// Finds the file that `key` names, in the working folder or else beside the cfg.
    pub fn named_file(&self, key: &str) -> Result<Option<PathBuf>> {
        let name = self.section.get::<PathBuf>(key)?;
        Ok(name.map(|name| crate::format::resolve(&name, self.cfg)))
    }
}
