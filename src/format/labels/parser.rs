//! Parses one label file into boxes.

use super::layout::{self, LayoutEvidence};
use super::problems::*;
use super::row::{self, Row};
use crate::error::Error;
use crate::format::findings::{Findings, Problem};
use crate::format::text::{self, Kind, Line, quote};
use crate::format::{limits, number};
use crate::geometry::{Rect, Truth};
use std::fmt::Display;
use std::io::Read;
use std::path::Path;

const KIND: Kind = Kind { name: "the label file", max_bytes: limits::LABEL_BYTES };
/// A coordinate above this is taken to be in pixels.
const LARGEST_FRACTION: f64 = 2.0;
/// A box that exceeds the image by less than this fraction is clipped without a warning.
const TOLERANCE: f32 = 0.002;

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// The number of classes.
    pub classes: usize,
    /// Whether to clip boxes to the image and drop empty ones, as training needs. For mAP, boxes
    /// stay unchanged, as in Darknet.
    pub clip: bool,
}

#[derive(Default)]
pub struct Observations {
    pub findings: Findings,
    /// These become errors unless `evidence` rules them out.
    pub possible_errors: Findings,
    pub evidence: LayoutEvidence,
}

pub fn parse(
    path: &Path,
    source: impl Read,
    rules: Rules,
    observed: &mut Observations,
) -> Vec<Truth> {
    let mut parser =
        Parser { path, rules, observed, line: 0, rows: 0, free_text: None, boxes: Vec::new() };
    let read = text::lines_of(source, path, KIND, |line| parser.add_line(line));
    let Parser { rows, free_text, mut boxes, .. } = parser;
    let findings = &mut observed.findings;
    if let Err(error) = read {
        findings.note_error(&UNREADABLE, path, &error);
    } else if let (0, Some((line, free_text))) = (rows, free_text) {
        findings.note(&MALFORMED, path, Some(line), free_text);
    }
    let truths = boxes.iter().map(|&(truth, _)| truth).collect();
    let bits = |truth: Truth| bytemuck::cast::<Truth, [u32; 5]>(truth);
    boxes.sort_unstable_by_key(|&(truth, line)| (bits(truth), line));
    for pair in boxes.windows(2).filter(|pair| pair[0].0 == pair[1].0) {
        findings.note(&DUPLICATE, path, Some(pair[1].1), "");
    }
    truths
}

struct Parser<'a> {
    path: &'a Path,
    rules: Rules,
    observed: &'a mut Observations,
    line: usize,
    /// The number of header and box lines so far.
    rows: usize,
    /// The first line without numbers. It is an error unless a header or boxes follow.
    free_text: Option<(usize, String)>,
    /// Each box with its line number.
    boxes: Vec<(Truth, usize)>,
}

impl Parser<'_> {
    fn add_line(&mut self, line: Line) -> Result<(), Error> {
        self.line = line.number;
        let text = text::decode(line.bytes);
        let cells = row::cells(&text);
        match row::classify(&cells) {
            Row::Blank => return Ok(()),
            Row::FreeText if self.rows == 0 => {
                self.free_text.get_or_insert_with(|| (line.number, quote(&text)));
                return Ok(());
            }
            Row::Header => {}
            Row::Box => self.add_box(&cells, &text),
            Row::Boxes => self.add_boxes(&cells, &text),
            Row::BoxesOrPolygon
                if numbers(&cells).is_some_and(|all| layout::fit_as_boxes(&all)) =>
            {
                self.note_possible_error(&BOXES_OR_POLYGON, &text);
                self.add_boxes(&cells, &text);
            }
            Row::BoxWithExtraColumn => {
                self.note(&EXTRA_COLUMN, "");
                self.note_possible_error(&SCORE_FIRST, &text);
                self.observed.evidence.add_six_columns(numbers(&cells[1..]).as_deref());
                self.add_box(&cells[..5], &text);
            }
            Row::Polygon | Row::BoxesOrPolygon => {
                self.note(&POLYGON, "");
                self.add_box(&cells, &text);
            }
            Row::FarPoints => self.note(&FAR_POINTS, quote(&text)),
            Row::OtherColumns => self.note(&OTHER_COLUMNS, quote(&text)),
            Row::FreeText | Row::Malformed => self.note(&MALFORMED, quote(&text)),
        }
        self.rows += 1;
        let boxes = self.rows.max(self.boxes.len());
        limits::check(boxes, limits::BOXES_PER_IMAGE, "boxes in one image")
    }

    fn add_boxes(&mut self, cells: &[&str], text: &str) {
        self.note(&SEVERAL_BOXES, "");
        cells.chunks(5).for_each(|cells| self.add_box(cells, text));
    }

    fn add_box(&mut self, cells: &[&str], text: &str) {
        match self.parse_truth(cells, text) {
            Ok(truth) if self.rules.clip => self.add_clipped(truth),
            Ok(truth) => self.boxes.push((truth, self.line)),
            Err(problem) if *problem == CLASS_RANGE => {
                let last = self.rules.classes.saturating_sub(1);
                self.note(problem, format!("class {}, but the last is {last}", quote(cells[0])));
            }
            Err(problem) => self.note(problem, quote(text)),
        }
    }

    /// Parses a class, followed by a box or a polygon.
    fn parse_truth(&mut self, cells: &[&str], text: &str) -> Result<Truth, &'static Problem> {
        let values = numbers(&cells[1..]).ok_or(&NOT_A_NUMBER)?;
        if values.iter().any(|value| value.abs() > LARGEST_FRACTION) {
            return Err(&PIXELS);
        }
        let class = match number::finite(cells[0]) {
            None => return Err(&CLASS_NAME),
            Some(class) if class.fract() != 0.0 => return Err(&OTHER_COLUMNS),
            Some(class) if !(0.0..self.rules.classes as f64).contains(&class) => {
                return Err(&CLASS_RANGE);
            }
            Some(class) => class as u32,
        };
        let rect = if let [x, y, w, h] = values[..] {
            if self.observed.evidence.add_box([x, y, w, h]) {
                self.note_possible_error(&CORNERS, text);
            }
            Rect::new(x as f32, y as f32, w as f32, h as f32)
        } else {
            self.note_possible_error(&KEYPOINTS, text);
            self.observed.evidence.add_polygon(&values);
            bounding_box(&values)
        };
        Ok(Truth { rect, class })
    }

    fn add_clipped(&mut self, truth: Truth) {
        match clip(truth) {
            Ok((truth, was_outside)) => {
                was_outside.then(|| self.note(&CLIPPED, ""));
                self.boxes.push((truth, self.line));
            }
            Err(problem) => self.note(problem, ""),
        }
    }

    fn note(&mut self, problem: &'static Problem, detail: impl Display) {
        self.observed.findings.note(problem, self.path, Some(self.line), detail);
    }

    fn note_possible_error(&mut self, problem: &'static Problem, text: &str) {
        self.observed.possible_errors.note(problem, self.path, Some(self.line), quote(text));
    }
}

/// The part of a box inside the image, and whether more than rounding was cut off.
pub fn clip(Truth { rect, class }: Truth) -> Result<(Truth, bool), &'static Problem> {
    let edges = [rect.left(), rect.top(), rect.right(), rect.bottom()];
    let clipped @ [left, top, right, bottom] = edges.map(|edge| edge.clamp(0.0, 1.0));
    if edges[2] <= edges[0] || edges[3] <= edges[1] {
        return Err(&NO_SIZE);
    }
    // Darknet drops a box centred on the origin, which some tools write for "no object".
    if right <= left || bottom <= top || (rect.x, rect.y) == (0.0, 0.0) {
        return Err(&OUTSIDE);
    }
    let was_outside =
        edges.iter().zip(clipped).any(|(edge, clipped)| (edge - clipped).abs() > TOLERANCE);
    let rect = if clipped == edges { rect } else { Rect::from_edges(left, top, right, bottom) };
    Ok((Truth { rect, class }, was_outside))
}

fn numbers(cells: &[&str]) -> Option<Vec<f64>> {
    cells.iter().map(|cell| number::finite(cell)).collect()
}

/// The box around the points `x y x y ...`.
fn bounding_box(points: &[f64]) -> Rect {
    let [(x, w), (y, h)] = [0, 1].map(|axis| {
        let values = points[axis..].iter().step_by(2).copied();
        let (low, high) =
            (values.clone().fold(f64::MAX, f64::min), values.fold(f64::MIN, f64::max));
        (((low + high) / 2.0) as f32, (high - low) as f32)
    });
    Rect::new(x, y, w, h)
}
