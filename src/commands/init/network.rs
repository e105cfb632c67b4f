//! Adapts a cfg to a data set by editing its values in place, so that its comments are kept.

use crate::cfg::shipped;
use crate::error::{Error, Result};
use crate::eval::anchors::Shape;
use crate::format::cfg::{Cfg, Section};
use crate::geometry::Size;
use crate::import::{cfg_text, is_checkpoint};
use crate::model::Model;
use crate::objective::anchors::Anchors;
use crate::objective::yolov5::Yolov5;
use crate::recipe::batch_in_parts_of;
use crate::train::check_network;
use std::fmt::Display;
use std::path::Path;

/// The default size of the built-in cfgs that come from Darknet.
const DARKNET_SIZE: Size = Size::new(416, 416);

/// The keys of a detection head that become invalid when its classes change.
const CLASS_KEYS: [&str; 3] = ["counters_per_class", "map", "tree"];

pub struct CfgValues<'a> {
    pub size: Size,
    pub classes: usize,
    /// Sorted by ascending area.
    pub anchors: &'a [Shape],
    pub schedule: Schedule,
}

#[derive(Clone, Copy)]
pub enum Schedule {
    /// Replaces the cfg's schedule with Darknet's usual one. `batch` is the images in an iteration.
    Iterations { batch: usize, max_batches: u64 },
    /// Keeps the cfg's recipe, but for what is given. `mini_batch` is the images at once.
    Epochs { epochs: Option<u64>, mini_batch: Option<usize> },
}

pub struct Network {
    /// The cfg's file name without `.cfg`.
    pub name: String,
    pub text: String,
    pub model: Model,
    /// The default input size, used unless the user gives one.
    pub size: Size,
    cfg: Cfg,
}

impl Network {
    /// `path` is a checkpoint or a cfg file, or else the name of a cfg that is built in.
    pub fn open(path: &Path) -> Result<Self> {
        if is_checkpoint(path) || path.is_file() {
            let text = cfg_text(path, None)?;
            return Self::parse(text.replace("\r\n", "\n").replace('\r', "\n"), path);
        }
        let model = path.to_string_lossy();
        let name = model.to_lowercase();
        let name = name.trim_end_matches(".cfg");
        let text = shipped::cfg(name).ok_or_else(|| {
            Error::new(format!("there is no model or file `{model}`")).remedy(format!(
                "name a cfg, a .pt or a .safetensors, or one of {}",
                shipped::names().join(", ")
            ))
        })?;
        let network = Self::parse(text, Path::new(&format!("{name}.cfg")))?;
        let size = if shipped::DARKNET_NAMES.contains(&name) { DARKNET_SIZE } else { network.size };
        Ok(Self { size, ..network })
    }

    pub fn parse(text: String, path: &Path) -> Result<Self> {
        let cfg = Cfg::parse(path, text.as_bytes())?;
        let model = Model::from_cfg(&cfg)?;
        model.detector()?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, size: model.net.input.size(), model, cfg, text })
    }

    /// The width in input pixels of a cell of the coarsest grid of the head at layer index `head`.
    fn stride(&self, head: usize) -> usize {
        let cells = self.model.grids(head).levels.iter().map(|grid| grid.width).min().unwrap_or(1);
        ((self.model.net.input.width + cells / 2) / cells).max(1)
    }

    /// How many anchors to fit. YOLOv5 keeps those that its weights were trained with.
    pub fn anchors_to_fit(&self, has_weights: bool) -> usize {
        let yolov5 = self.model.heads().filter_map(|(_, head)| head.downcast::<Yolov5>());
        let of_darknet = self.anchor_heads().map(|(_, head)| head.mask.len());
        of_darknet.chain(yolov5.filter(|_| !has_weights).map(Yolov5::anchor_count)).sum()
    }

    fn anchor_heads(&self) -> impl Iterator<Item = (usize, &Anchors)> {
        self.model.heads().filter_map(|(layer, head)| Some((layer, head.anchors()?)))
    }

    /// Returns a copy of this cfg with `settings` applied. `path` is the copy's future location.
    pub fn adapted(&self, settings: &CfgValues, path: &Path) -> Result<Self> {
        let size = settings.size;
        let stride = self.model.heads().map(|(layer, _)| self.stride(layer)).max().unwrap_or(1);
        let is_off_stride = |side: &usize| size != self.size && !side.is_multiple_of(stride);
        if let Some(side) = [size.width, size.height].into_iter().find(is_off_stride) {
            let below = (side / stride).max(1) * stride;
            let error = Error::new(format!("the size {side} is not a multiple of {stride}"));
            return Err(error.remedy(format!("use {below} or {}", below + stride)));
        }
        let mut lines = CfgLines(self.text.lines().map(strip_comment_brackets).collect());
        let net = &self.cfg.sections[0];
        lines.set(net, "width", size.width);
        lines.set(net, "height", size.height);
        match settings.schedule {
            Schedule::Iterations { batch, max_batches } => {
                self.set_steps(batch, max_batches, &mut lines)
            }
            Schedule::Epochs { epochs, mini_batch } => {
                epochs.inspect(|epochs| lines.set(net, "epochs", epochs));
                if let Some(images) = mini_batch {
                    let (batch, parts) = batch_in_parts_of(images, self.model.net.batch);
                    lines.set(net, "batch", batch);
                    lines.set(net, "subdivisions", parts);
                }
            }
        }
        self.adapt_heads(settings, &mut lines);
        let adapted = Self::parse(lines.0.join("\n") + "\n", path)?;
        check_network(&adapted.model).map(|()| adapted)
    }

    fn set_steps(&self, batch: usize, max_batches: u64, lines: &mut CfgLines) {
        let net = &self.cfg.sections[0];
        lines.set(net, "batch", batch);
        lines.set(net, "subdivisions", self.subdivisions(batch));
        lines.set(net, "max_batches", max_batches);
        lines.set(net, "burn_in", (max_batches / 6).min(1000));
        // With Darknet's default power of 4, the rate stays under a tenth for half of the burn-in.
        lines.set(net, "power", 1);
        lines.set(net, "policy", "steps");
        lines.set(net, "scales", "0.1,0.1");
        lines.set(
            net,
            "steps",
            joined([8, 9].map(|tenths| (max_batches * tenths / 10).max(1)), ","),
        );
    }

    /// The fewest subdivisions with which a mini-batch fits in a small machine's memory.
    fn subdivisions(&self, batch: usize) -> usize {
        let is_large = self.model.layers.iter().map(|layer| layer.flops).sum::<f64>() > 20e9;
        let mini_batch = if is_large { 4 } else { 16 };
        (batch.div_ceil(mini_batch)..batch)
            .find(|&parts| batch.is_multiple_of(parts))
            .unwrap_or(batch)
    }

    /// Sets each head's classes and any fitted anchors, and for Darknet's heads the filters. The
    /// finest grid gets the smallest anchors.
    fn adapt_heads(&self, settings: &CfgValues, lines: &mut CfgLines) {
        let pair = |[w, h]: &Shape| format!("{:.0},{:.0}", w.max(1.0), h.max(1.0));
        for (layer, head) in self.model.heads() {
            let section = &self.cfg.sections[layer + 1];
            lines.set(section, "classes", settings.classes);
            if head.downcast::<Yolov5>().map(Yolov5::anchor_count) == Some(settings.anchors.len()) {
                lines.set(section, "anchors", joined(settings.anchors.iter().map(pair), ", "));
            }
        }
        let mut heads: Vec<_> = self.anchor_heads().collect();
        heads.sort_by_key(|&(layer, _)| std::cmp::Reverse(self.model.layers[layer].input.width));
        let mut unassigned = 0..;
        for (layer, head) in heads {
            // Section 0 is [net], so these are the layer before the head, and the head.
            let (convolution, section) = (&self.cfg.sections[layer], &self.cfg.sections[layer + 1]);
            let per_anchor = head.entries() - head.classes + settings.classes;
            lines.set(convolution, "filters", per_anchor * head.mask.len());
            CLASS_KEYS.iter().for_each(|key| lines.remove(section, key));
            let mask: Vec<usize> = unassigned.by_ref().take(head.mask.len()).collect();
            let anchors: Vec<_> = if head.in_cells {
                // [region] has no mask, and measures its anchors in cells.
                let in_cells = |side: f32| side.max(1.0) / self.stride(layer) as f32;
                let head_anchors = mask.iter().map(|&index| settings.anchors[index].map(in_cells));
                head_anchors.map(|[w, h]| format!("{w:.3},{h:.3}")).collect()
            } else {
                lines.set(section, "mask", joined(mask, ","));
                settings.anchors.iter().map(pair).collect()
            };
            lines.set(section, "num", anchors.len());
            lines.set(section, "anchors", anchors.join(", "));
        }
    }
}

/// Removes `[` and `]` from a line's comment: TensorRT converters would take them for a section.
fn strip_comment_brackets(line: &str) -> String {
    let (content, comment) = line.split_at(line.find(['#', ';', '/']).unwrap_or(line.len()));
    content.to_owned() + &comment.replace(['[', ']'], "")
}

struct CfgLines(Vec<String>);

impl CfgLines {
    fn set(&mut self, section: &Section, key: &str, value: impl Display) {
        let line_number = section.line_of(key);
        let line = &mut self.0[line_number - 1];
        let header = if line_number == section.line { format!("{line}\n") } else { String::new() };
        *line = format!("{header}{key}={value}");
    }

    fn remove(&mut self, section: &Section, key: &str) {
        let line_number = section.line_of(key);
        if line_number != section.line {
            self.0[line_number - 1].clear();
        }
    }
}

fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shipped_model_adapts_without_a_warning() {
        for name in shipped::DARKNET_NAMES {
            let template = Network::open(Path::new(name)).unwrap();
            let anchors: Vec<Shape> =
                (1..=template.anchors_to_fit(false)).map(|n| [n as f32; 2]).collect();
            let size = Size::new(320, 256);
            let schedule = Schedule::Iterations { batch: 24, max_batches: 6000 };
            let settings = CfgValues { size, classes: 2, anchors: &anchors, schedule };
            let Network { model, text, .. } =
                template.adapted(&settings, Path::new("a.cfg")).unwrap();
            assert_eq!(model.warnings, []);
            assert_eq!(
                (model.net.input.width, model.net.input.height, model.net.batch),
                (320, 256, 24)
            );
            assert!(text.contains("\nsteps=4800,5400\n") && text.contains("\nburn_in=1000\n"));
            for (layer, head) in model.heads() {
                let head = head.anchors().unwrap();
                let stride = 320 / model.layers[layer].input.width;
                let first = anchors.len() - 3 * (1 + (32 / stride).ilog2() as usize);
                assert_eq!(head.mask, [first, first + 1, first + 2], "{name}");
                assert_eq!((head.classes, &head.sizes), (2, &anchors));
            }
        }
    }
}
