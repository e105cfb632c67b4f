//! Builds the index of a list: reads each image's header and labels, on several threads.

mod shared_labels;

use super::dataset::{Dataset, DatasetBuilder, ScannedImage};
use super::parallel::map_chunks;
use crate::error::Result;
use crate::format::findings::{BAD_IMAGES, Findings, Problem};
use crate::format::labels::{self, Annotations, Rules};
use crate::format::list::ImageList;
use crate::image::Header;
use std::path::{Path, PathBuf};

/// A list is read in batches of this many images for each thread, so it is never held whole.
const IMAGES_PER_THREAD: usize = 64;

static UNREADABLE: Problem =
    Problem::warning("images that cannot be read are skipped", "").listed_in(BAD_IMAGES);
static TRUNCATED: Problem =
    Problem::warning("JPEG files that are cut short are used as they are", "copy them again");
static EMPTY: Problem =
    Problem::error("lists name no image", "write one image's path on each line");
static MOSTLY_UNREADABLE: Problem = Problem::error(
    "most images of a list cannot be read",
    "check its paths, which start at the working folder, the list or the .data file",
);
static UNLABELLED: Problem = Problem::error(
    "no image of a list has a label file",
    "put x.txt beside each x.jpg, or in a `labels` folder beside the `images` folder",
);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Labels {
    /// For training: boxes are clipped to the image, and empty ones are dropped.
    Clipped,
    /// For scoring: boxes are neither clipped nor dropped.
    Unclipped,
    /// Label files are not read.
    Ignored,
}

#[derive(Clone, Copy, Debug)]
pub struct ScanOptions {
    pub classes: usize,
    pub labels: Labels,
    pub threads: usize,
}

/// Called with the number of images done, and the total.
type Progress<'a> = &'a mut dyn FnMut(usize, usize);

impl Dataset {
    /// Indexes `list`. Problems in its images and labels are returned as [`Findings`], not `Err`.
    pub fn scan(
        list: &ImageList,
        options: &ScanOptions,
        progress: Progress<'_>,
    ) -> Result<(Self, Findings)> {
        // A pipe can be read only once, so its length stays unknown.
        let mut total = 0;
        if list.can_be_read_twice() {
            list.for_each(|_, _| {
                total += 1;
                Ok(())
            })?;
        }
        let annotations = match options.labels {
            Labels::Ignored => Annotations::without_names(),
            _ => list.annotations(options.classes)?,
        };
        let mut scanner = Scanner::new(options, Some(list), annotations, total, progress);
        list.for_each(|_, named| scanner.add(named))?;
        scanner.finish(&list.path)
    }

    pub fn scan_paths(
        paths: &[PathBuf],
        options: &ScanOptions,
        progress: Progress<'_>,
    ) -> Result<(Self, Findings)> {
        let mut scanner =
            Scanner::new(options, None, Annotations::without_names(), paths.len(), progress);
        paths.iter().try_for_each(|path| scanner.add(path))?;
        scanner.finish(Path::new("the given paths"))
    }
}

struct Scanner<'a> {
    options: &'a ScanOptions,
    /// `None` if the paths need no resolving.
    list: Option<&'a ImageList>,
    annotations: Annotations,
    total: usize,
    progress: Progress<'a>,
    /// The unresolved paths that wait to be read, each with its index in the list.
    batch: Vec<(usize, PathBuf)>,
    listed: usize,
    builder: DatasetBuilder,
    summary: ScanSummary,
}

/// The problems and label counts of some images. Each thread's summary is merged into one.
struct ScanSummary {
    labelled: usize,
    findings: Findings,
    labels: labels::Reader,
}

impl<'a> Scanner<'a> {
    fn new(
        options: &'a ScanOptions,
        list: Option<&'a ImageList>,
        annotations: Annotations,
        total: usize,
        progress: Progress<'a>,
    ) -> Self {
        let (batch, builder, summary) =
            (Vec::new(), DatasetBuilder::default(), ScanSummary::new(options));
        Self { options, list, annotations, total, progress, batch, listed: 0, builder, summary }
    }

    fn add(&mut self, named: &Path) -> Result<()> {
        self.batch.push((self.listed, named.to_owned()));
        self.listed += 1;
        if self.batch.len() < IMAGES_PER_THREAD * self.options.threads {
            return Ok(());
        }
        self.read_batch()
    }

    fn read_batch(&mut self) -> Result<()> {
        let (options, list, annotations) = (self.options, self.list, &self.annotations);
        let resolve =
            |named: &Path| list.map_or_else(|| named.to_owned(), |list| list.resolve(named));
        let threads = options.threads.min(self.batch.len().div_ceil(IMAGES_PER_THREAD));
        let chunks = map_chunks(&std::mem::take(&mut self.batch), threads, |chunk| {
            let mut summary = ScanSummary::new(options);
            let read = |(list_index, named): &(usize, PathBuf)| {
                summary.read(resolve(named), *list_index, options, annotations)
            };
            (chunk.iter().filter_map(read).collect::<Vec<_>>(), summary)
        })?;
        for (records, summary) in chunks {
            records.iter().for_each(|record| self.builder.push(record));
            self.summary.labelled += summary.labelled;
            self.summary.findings.merge(summary.findings);
            self.summary.labels.merge(summary.labels);
        }
        (self.progress)(self.listed, self.total.max(self.listed));
        Ok(())
    }

    fn finish(mut self, list: &Path) -> Result<(Dataset, Findings)> {
        self.read_batch()?;
        let (dataset, listed) = (self.builder.finish(), self.listed);
        let ScanSummary { labelled, mut findings, labels } = self.summary;
        findings.merge(labels.finish());
        if self.annotations.coco().is_none() {
            shared_labels::check(&dataset, &mut findings);
        }
        dataset.note_lost_detail(&mut findings);
        if listed == 0 {
            findings.note(&EMPTY, list, None, "");
        } else if 2 * dataset.len() < listed {
            let share = format!("{} of {listed}", listed - dataset.len());
            findings.note(&MOSTLY_UNREADABLE, list, None, share);
        } else if labelled == 0 && self.options.labels != Labels::Ignored {
            findings.note(&UNLABELLED, list, None, "");
        }
        Ok((dataset, findings))
    }
}

impl ScanSummary {
    fn new(options: &ScanOptions) -> Self {
        let rules = Rules { classes: options.classes, clip: options.labels == Labels::Clipped };
        Self { labelled: 0, findings: Findings::default(), labels: labels::Reader::new(rules) }
    }

    fn read(
        &mut self,
        path: PathBuf,
        list_index: usize,
        options: &ScanOptions,
        annotations: &Annotations,
    ) -> Option<ScannedImage> {
        let (header, file_bytes) = Header::read_with_length(&path)
            .map_err(|cause| self.findings.note(&UNREADABLE, &path, None, cause))
            .ok()?;
        if header.warning().is_some() {
            self.findings.note(&TRUNCATED, &path, None, "");
        }
        let read = || self.labels.read_for(&path, || Some(header.size()), annotations);
        let labels = (options.labels != Labels::Ignored).then(read).flatten();
        self.labelled += usize::from(labels.is_some());
        Some(ScannedImage {
            path,
            list_index,
            header,
            file_bytes,
            labels: labels.unwrap_or_default(),
        })
    }
}
