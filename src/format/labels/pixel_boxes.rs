//! Turns the boxes of COCO and Pascal VOC, which are in pixels, into labels.

use super::ImageLabels;
use super::parser::{Rules, clip};
use super::problems::{CLIPPED, FAR_OUTSIDE, FRACTIONS, NO_SIZE, OTHER_SIZE, TURNED};
use crate::format::findings::Findings;
use crate::geometry::{Rect, Size, Truth};
use std::fmt::Display;
use std::path::Path;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Counted,
    Difficult,
    Crowd,
}

pub struct PixelBox {
    pub class: u32,
    /// Left, top, width and height.
    pub bbox: [f64; 4],
    /// The object's own area, if that is not the box's.
    pub area: Option<f64>,
    pub role: Role,
}

/// Collects the boxes that `file` has for one image.
pub struct PixelBoxes<'a> {
    file: &'a Path,
    rules: Rules,
    size: [f64; 2],
    findings: &'a mut Findings,
    labels: &'a mut ImageLabels,
}

impl<'a> PixelBoxes<'a> {
    /// Boxes are relative to the `stated` size, so that they outlast a resizing of the image.
    pub fn new(
        (file, stated): (&'a Path, [Option<f64>; 2]),
        (image, actual): (&Path, Size),
        rules: Rules,
        findings: &'a mut Findings,
        labels: &'a mut ImageLabels,
    ) -> Self {
        let actual @ [width, height] = [actual.width as f64, actual.height as f64];
        let size = match stated {
            [Some(width), Some(height)] if width >= 1.0 && height >= 1.0 => [width, height],
            _ => actual,
        };
        if size != actual {
            let problem = if size == [height, width] { &TURNED } else { &OTHER_SIZE };
            let detail =
                format!("{} is {width} x {height}, not {} x {}", image.display(), size[0], size[1]);
            findings.note(problem, file, None, detail);
        }
        Self { file, rules, size, findings, labels }
    }

    /// `entry` names the box in messages.
    pub fn add(&mut self, PixelBox { class, bbox, area, role }: PixelBox, entry: impl Display) {
        let ([left, top, w, h], [width, height]) = (bbox, self.size);
        let fractions = [(left + w / 2.0) / width, (top + h / 2.0) / height, w / width, h / height];
        let mut note = |problem| self.findings.note(problem, self.file, None, &entry);
        if fractions.iter().any(|value| value.abs() > 2.0) {
            return note(&FAR_OUTSIDE);
        } else if w <= 0.0 || h <= 0.0 {
            return note(&NO_SIZE);
        } else if left + w <= 1.0 && top + h <= 1.0 && left > 0.0 && top > 0.0 {
            return note(&FRACTIONS);
        }
        let [x, y, w, h] = fractions.map(|value| value as f32);
        let truth = Truth { rect: Rect::new(x, y, w, h), class };
        match (self.rules.clip, role) {
            (true, Role::Counted) => match clip(truth) {
                Ok((truth, was_outside)) => {
                    self.labels.truths.push(truth);
                    was_outside.then(|| note(&CLIPPED));
                }
                Err(problem) => note(problem),
            },
            (true, _) => {}
            (false, Role::Counted) => {
                self.labels.truths.push(truth);
                self.labels.areas.extend(area.map(|area| area as f32));
            }
            (false, Role::Difficult) => self.labels.difficult.push(truth),
            (false, Role::Crowd) => self.labels.crowds.push(truth),
        }
    }
}
