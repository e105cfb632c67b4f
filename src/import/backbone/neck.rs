//! The neck and the anchor-free head that go on top of a backbone.

use super::architecture::Architecture;
use crate::import::sections::{Section, joined};

/// A feature pyramid from coarse to fine and back, and `[detect]`.
pub fn sections(backbone: &Architecture, classes: usize) -> Vec<Section> {
    let (first, width) = (backbone.sections.len(), backbone.neck_width);
    let mut sections = Vec::new();
    let mut add = |section| {
        sections.push(section);
        first + sections.len() - 1
    };
    let route = |layers: &[usize]| Section::new("route").key("layers", joined(layers, ","));
    let block = |name, level: usize| Section::new(name).key("filters", width << level);
    let merge = |level| block("c2f", level).key("residual", 0);

    let mut levels = [0, 0, add(block("sppf", 2).key("hidden", 2 * width))];
    for level in [1, 0] {
        let coarser = add(Section::new("upsample").key("stride", 2));
        add(route(&[backbone.levels[level]]));
        // Its batch norm also tames the features of ConvNeXt and Swin, which have no final norm.
        let lateral = add(block("conv_block", level));
        add(route(&[coarser, lateral]));
        levels[level] = add(merge(level));
    }
    for level in [1, 2] {
        let finer = add(block("conv_block", level - 1).key("size", 3).key("stride", 2));
        add(route(&[finer, levels[level]]));
        levels[level] = add(merge(level));
    }
    let head = Section::new("detect").key("from", joined(levels, ",")).key("classes", classes);
    add(head.key("class_branch", "depthwise"));
    sections
}
