//! Uploads the images and labels for one run of a program while earlier runs compute.
//!
//! Inputs go to a staging area in GPU memory, on a separate stream. Just before the run, they are
//! copied on the GPU to where the program reads them, which frees the staging area.

use super::driver::{Event, GpuContext, PageLock, Priority, Stream};
use super::layout::{InputArea, Layout, TRUTH_SECTIONS, label_bytes};
use crate::backend::Capacity;
use crate::error::{Error, Result};
use crate::memory::Arena;
use crate::ops::Inputs;
use bytemuck::cast_slice;
use std::sync::Arc;

/// Packs labels for `Labels` in `kernels/head.cuh`. Returns the number of words, if they fit.
fn pack_labels(inputs: &Inputs<'_>, words: &mut [u32]) -> Option<usize> {
    let truths: [&[u32]; TRUTH_SECTIONS] = [inputs.truths.starts, cast_slice(inputs.truths.boxes)];
    let sections = truths.into_iter().chain(inputs.assignments.iter().map(|list| cast_slice(list)));
    let mut end = TRUTH_SECTIONS + inputs.assignments.len() + 1;
    words[0] = end as u32;
    for (index, section) in sections.enumerate() {
        words.get_mut(end..end + section.len())?.copy_from_slice(section);
        end += section.len();
        words[index + 1] = end as u32;
    }
    Some(end)
}

/// Which of the inputs a program reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct InputsRead {
    pub images: bool,
    pub labels: bool,
}

pub struct Uploader {
    stream: Stream,
    staging_free: Event,
    staging: InputArea,
    inputs: InputArea,
    image_bytes: usize,
    _page_lock: Option<PageLock>,
    labels: Arena,
}

impl Uploader {
    pub fn new(card: &Arc<GpuContext>, capacity: &Capacity, layout: &Layout) -> Result<Self> {
        let labels = Arena::new(label_bytes(capacity), "labels on their way to the GPU")?;
        Ok(Self {
            stream: Stream::new(Priority::High)?,
            staging_free: Event::new()?,
            staging: layout.staging,
            inputs: layout.inputs,
            image_bytes: capacity.image_bytes,
            // Where memory cannot be locked, uploads are only slower.
            _page_lock: PageLock::new(card, labels.as_slice()).ok(),
            labels,
        })
    }

    /// Uploads the inputs, and queues their copy out of the staging area on `main`.
    pub fn upload(&mut self, inputs: &Inputs<'_>, reads: InputsRead, main: &Stream) -> Result<()> {
        if reads.images {
            if inputs.images.len() > self.image_bytes {
                return Err(Error::new("the images exceed the memory that was planned for them"));
            }
            self.stream.upload(self.staging.images, inputs.images)?;
            main.copy(self.inputs.images, self.staging.images, inputs.images.len())?;
        }
        if reads.labels {
            let words = pack_labels(inputs, self.labels.as_mut_slice()).ok_or_else(|| {
                Error::new("the boxes exceed the memory that was planned for them")
            })?;
            let bytes = &self.labels.as_slice()[..words * size_of::<u32>()];
            self.stream.upload(self.staging.labels, bytes)?;
            main.copy(self.inputs.labels, self.staging.labels, bytes.len())?;
        }
        if reads.images || reads.labels {
            self.stream.wait_for(main, &self.staging_free)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::Truth;
    use crate::ops::{Assignment, Truths};

    #[test]
    fn labels_at_full_capacity_fit_exactly() {
        let capacity =
            Capacity { images: 2, truths: 3, heads: 2, assignments: 4, ..Capacity::default() };
        let inputs = Inputs {
            truths: Truths { boxes: &[Truth::default(); 3], starts: &[0, 1, 3] },
            assignments: &[vec![Assignment::default(); 4], vec![Assignment::default(); 4]],
            ..Inputs::default()
        };
        let mut words = vec![0; label_bytes(&capacity) / 4];
        assert_eq!(pack_labels(&inputs, &mut words), Some(47));
        assert_eq!(words[..8], [5, 8, 23, 35, 47, 0, 1, 3]);
        assert_eq!(pack_labels(&inputs, &mut words[1..]), None);
    }
}
