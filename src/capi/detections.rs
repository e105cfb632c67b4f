//! Builds C's arrays of `detection`, and exports the functions on them: NMS, JSON and drawing.

use super::arguments::{self, CStrPtr, class_names, count, int, null_arg};
use super::boundary::{ffi_guard, flush_callers_output};
use super::c_types::{
    CORNERS_NMS, DEFAULT_NMS, DIOU_NMS, DetNumPair, Detection, GREEDY_NMS, Image,
};
use super::describe::yolo_point_to_c;
use super::hank_ai;
use super::heap::{CArray, to_c_string};
use crate::detect::{self, Candidate, Detections, Suppression};
use crate::error::{Error, Result};
use crate::format::limits;
use crate::image::Picture;
use crate::model::NmsKind;
use crate::os::out;
use crate::report::{boxes::Boxes, json};
use std::ffi::{c_char, c_int, c_longlong};

/// Copies detections into an array that the C caller must free.
pub fn to_c<'a>(boxes: impl ExactSizeIterator<Item = detect::Detection<'a>>) -> Result<DetNumPair> {
    let mut array = CArray::<Detection>::zeroed(boxes.len())?;
    for (entry, found) in array.iter_mut().zip(boxes) {
        (entry.bbox, entry.objectness) = (found.rect, found.objectness);
        entry.classes = int(found.scores.len());
        entry.best_class_idx = found.best().map_or(-1, |(class, _)| int(class));
        entry.prob = CArray::from_items(found.scores.iter().copied())?.into_raw();
        if let Some(gaussian) = found.gaussian {
            entry.uc = CArray::from_items(gaussian.values)?.into_raw();
            entry.points = yolo_point_to_c(gaussian.point);
        }
    }
    Ok(DetNumPair { num: int(array.len()), dets: array.into_raw() })
}

/// The caller's array of detections, borrowed for one call.
pub struct DetectionSlice<'a> {
    pub entries: &'a mut [Detection],
    /// The number of class scores that is safe to read from every entry.
    classes: usize,
}

impl DetectionSlice<'_> {
    /// Callers often take `classes` from a names file, which can list more classes than the network
    /// has, so `classes` is capped at the smallest `detection.classes`.
    ///
    /// # Safety
    /// `start` is NULL or points to `len` detections, each with `classes` scores and
    /// `embedding_size` embedding values.
    pub unsafe fn new(start: *mut Detection, len: c_int, classes: Option<c_int>) -> Result<Self> {
        let len = count(len, "the number of detections")?;
        // SAFETY: guaranteed by this function's caller.
        let entries = unsafe { arguments::slice_mut(start, len, "the array of detections") }?;
        if entries.iter().any(|entry| entry.prob.is_null()) {
            return Err(null_arg("a detection's prob"));
        }
        let counts = entries.iter().map(|entry| entry.classes).filter(|&count| count > 0);
        let classes = count(counts.chain(classes).min().unwrap_or(0), "the number of classes")?;
        limits::check(classes, limits::CLASSES, "classes")?;
        Ok(Self { entries, classes })
    }

    pub fn scores(&mut self, index: usize) -> &mut [f32] {
        // SAFETY: `new` checked the pointer, and no entry has fewer scores.
        unsafe { std::slice::from_raw_parts_mut(self.entries[index].prob, self.classes) }
    }

    /// Returns an empty slice if the detection has no embedding.
    pub fn embedding(&self, index: usize) -> &[f32] {
        let Detection { embeddings, embedding_size, .. } = self.entries[index];
        let len = usize::try_from(embedding_size).unwrap_or(0);
        // SAFETY: guaranteed by the caller of `new`.
        unsafe { arguments::slice(embeddings, len, "an embedding") }.unwrap_or_default()
    }

    pub fn copy_detections(&mut self) -> Detections {
        let mut copy = Detections::new(self.classes, self.entries.len());
        for index in 0..self.entries.len() {
            let Detection { bbox, objectness, .. } = self.entries[index];
            copy.push(Candidate { rect: bbox, objectness, gaussian: None }, self.scores(index));
        }
        copy
    }

    /// Runs `suppress` on a copy, then writes the copy's order and scores back to the array.
    fn suppress(&mut self, sort_class: c_int, suppress: impl FnOnce(&mut Detections)) {
        let (mut copy, before) = (self.copy_detections(), self.entries.to_vec());
        suppress(&mut copy);
        for (position, found) in copy.iter().enumerate() {
            let entry = before[found.index];
            let sort_class = if entry.objectness == 0.0 { entry.sort_class } else { sort_class };
            self.entries[position] =
                Detection { objectness: found.objectness, sort_class, ..entry };
            self.scores(position).copy_from_slice(found.scores);
        }
    }
}

fn suppression_from_c(kind: c_int, threshold: f32, beta: f32) -> Result<Suppression> {
    let kind = match kind {
        // As in Darknet, this kind only sorts: no overlap is above 1.
        DEFAULT_NMS => return Ok(Suppression::plain(2.0)),
        GREEDY_NMS => NmsKind::Greedy,
        DIOU_NMS => NmsKind::Diou,
        CORNERS_NMS => NmsKind::Corners,
        _ => return Err(Error::new(format!("{kind} is no NMS_KIND"))),
    };
    Ok(Suppression::of_kind(kind, beta, threshold))
}

/// Passes `CORNERS_NMS` because, despite its name, that kind compares boxes by plain IoU.
#[unsafe(no_mangle)]
unsafe extern "C" fn do_nms_sort(dets: *mut Detection, len: c_int, classes: c_int, threshold: f32) {
    // SAFETY: the header requires the caller to pass valid pointers.
    unsafe {
        hank_ai::with_our_layout(dets, len, || {
            diounms_sort(dets, len, classes, threshold, CORNERS_NMS, 0.0)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn diounms_sort(
    dets: *mut Detection,
    len: c_int,
    classes: c_int,
    threshold: f32,
    kind: c_int,
    beta: f32,
) {
    ffi_guard(|| {
        let rule = suppression_from_c(kind, threshold, beta)?;
        // SAFETY: the header requires the caller to pass valid pointers.
        let mut slice = unsafe { DetectionSlice::new(dets, len, Some(classes)) }?;
        slice.suppress(int(slice.classes) - 1, |copy| copy.suppress(rule));
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn do_nms_obj(dets: *mut Detection, len: c_int, classes: c_int, threshold: f32) {
    let suppress = || {
        // SAFETY: the header requires the caller to pass valid pointers.
        let mut slice = unsafe { DetectionSlice::new(dets, len, Some(classes)) }?;
        slice.suppress(-1, |copy| copy.suppress_by_objectness(threshold));
        Ok(())
    };
    // SAFETY: as above.
    unsafe { hank_ai::with_our_layout(dets, len, || ffi_guard(suppress)) }
}

/// # Safety
/// The arguments meet the requirements of [`DetectionSlice::new`] and [`class_names`].
unsafe fn detections_and_names(
    dets: *mut Detection,
    len: c_int,
    classes: c_int,
    names: *const CStrPtr,
) -> Result<(Detections, Vec<String>)> {
    // SAFETY: guaranteed by this function's caller.
    let mut slice = unsafe { DetectionSlice::new(dets, len, Some(classes)) }?;
    // SAFETY: guaranteed by this function's caller; `slice.classes` is at most `classes`.
    Ok((slice.copy_detections(), unsafe { class_names(names, slice.classes) }?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn detection_to_json(
    dets: *mut Detection,
    len: c_int,
    classes: c_int,
    names: *const CStrPtr,
    frame: c_longlong,
    file_name: CStrPtr,
) -> *mut c_char {
    ffi_guard(|| {
        // SAFETY: the header requires the caller to pass valid pointers.
        let (detections, names) = unsafe { detections_and_names(dets, len, classes, names) }?;
        to_c_string(json::record(frame, file_name.text().as_deref(), &detections, &names))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn draw_detections_v3(
    image: Image,
    dets: *mut Detection,
    len: c_int,
    threshold: f32,
    names: *const CStrPtr,
    _alphabet: *const *const Image,
    classes: c_int,
    ext_output: c_int,
) {
    ffi_guard(|| {
        // SAFETY: the header requires the caller to pass valid pointers.
        let (detections, names) = unsafe { detections_and_names(dets, len, classes, names) }?;
        let (boxes, size) = (Boxes::new(&detections, &names, threshold), image.planes()?.size);
        flush_callers_output();
        out!("{}", boxes.image_lines((ext_output != 0).then_some(size)));
        draw_on(image, |picture| boxes.draw(picture))
    });
}

/// Draws on an 8-bit copy and writes back only the changed values, so the others are not rounded.
fn draw_on(mut image: Image, draw: impl FnOnce(&mut Picture)) -> Result<()> {
    let before = Picture::from_planes(image.planes()?);
    let mut after = before.clone();
    draw(&mut after);
    let ((values, area), channels) = (image.values_mut()?, before.channels());
    for (index, (old, &new)) in before.data().iter().zip(after.data()).enumerate() {
        if *old != new {
            values[index % channels * area + index / channels] = f32::from(new) / 255.0;
        }
    }
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_detections(dets: *mut Detection, len: c_int) {
    // SAFETY: the header requires the caller to pass valid pointers.
    unsafe {
        hank_ai::from_client(dets, len);
        drop(CArray::from_raw(dets, len));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_batch_detections(pairs: *mut DetNumPair, len: c_int) {
    // SAFETY: the header requires the caller to pass valid pointers.
    drop(unsafe { CArray::from_raw(pairs, len) });
}
