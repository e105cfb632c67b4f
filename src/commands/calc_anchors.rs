//! `detector calc_anchors`: anchors that fit the boxes of the training list.

use super::inference;
use super::outputs::OverwriteGuard;
use crate::error::{Error, Result};
use crate::eval::anchors::{self, Shape};
use crate::format::data::DataFile;
use crate::format::findings::{BAD_LABELS, Findings, Problem};
use crate::format::labels::{self, Rules};
use crate::format::limits;
use crate::geometry::{Rect, Size, Truth};
use crate::image::{Header, Picture, Window, class_colour};
use crate::model::Model;
use crate::objective::yolov5::Yolov5;
use crate::os::{self, out, outln};
use crate::report::bar::Bar;
use std::path::{Path, PathBuf};

static WRONG_LABEL: Problem =
    Problem::warning("boxes have a value that is not above 0 and at most 1", "")
        .listed_in(BAD_LABELS);
/// Up to this `-width`, anchors are in a `[region]` head's grid cells, and keep their decimals.
const WIDEST_GRID: usize = 32;
pub const ANCHOR_FREE: &str = "The network is anchor-free, so there are no anchors to fit.";

#[derive(Clone, Debug)]
pub struct AnchorOptions {
    pub data: PathBuf,
    pub clusters: usize,
    pub size: Size,
    pub letter_box: bool,
    pub seed: u64,
    /// Whether to plot the box sizes and the anchors in `cloud.png`.
    pub plot: bool,
    pub dont_show: bool,
    pub overwrite: bool,
}

/// The anchors that the heads predict from, in the network's pixels.
pub fn anchors_in_use(model: &Model) -> Vec<Shape> {
    let (input, mut used) = (model.net.input.size(), Vec::new());
    for (layer, head) in model.heads() {
        let levels = head.downcast::<Yolov5>().map_or(&[][..], |head| &head.levels);
        used.extend(levels.iter().flat_map(|level| &level.sizes));
        let Some(anchors) = head.anchors() else { continue };
        let grid = anchors.on(&model.grids(layer));
        for anchor in anchors.mask.iter().map(|&index| grid.anchor(index)) {
            let shape = [anchor.w * input.width as f32, anchor.h * input.height as f32];
            if !used.contains(&shape) {
                used.push(shape);
            }
        }
    }
    used
}

/// How many anchors the cfg lists, and the size of an image in their unit. `None` if it has none.
pub fn count_and_size(model: &Model) -> Option<(usize, Size)> {
    let input = model.net.input.size();
    model.heads().find_map(|(layer, head)| match head.anchors() {
        Some(anchors) if anchors.in_cells => {
            Some((anchors.sizes.len(), model.layers[layer].input.size()))
        }
        Some(anchors) => Some((anchors.sizes.len(), input)),
        None => Some((head.downcast::<Yolov5>()?.anchor_count(), input)),
    })
}

pub fn run(options: &AnchorOptions) -> Result<()> {
    let AnchorOptions { clusters, size: Size { width, height }, .. } = *options;
    outln!("\n num_of_clusters = {clusters}, width = {width}, height = {height} ");
    let data = inference::read_data(&options.data)?;
    check_outputs(options)?;
    let (truths, shapes) = read_boxes(&data, options)?;

    outln!("\n calculating k-means++ ...");
    let fit = anchors::fit(&shapes, clusters, options.seed).ok_or_else(|| {
        Error::new("the training images have no boxes")
            .in_file(&data.path)
            .remedy("`darknet detector check` finds the cause")
    })?;
    outln!("\n iterations = {} \n", fit.rounds);

    let counters =
        format!("counters_per_class = {}", count_boxes(&truths, data.classes.unwrap_or(1)));
    outln!("\n{counters}");
    save("counters_per_class.txt", &counters)?;
    outln!("\n avg IoU = {:.2} % ", 100.0 * anchors::mean_iou(&shapes, &fit.anchors));
    let pair = |[w, h]: &Shape| {
        if width > WIDEST_GRID { format!("{w:3.0},{h:3.0}") } else { format!("{w:.4},{h:.4}") }
    };
    let pairs = fit.anchors.iter().map(pair).collect::<Vec<_>>().join(", ");
    outln!("\nSaving anchors to the file: anchors.txt \nanchors = {pairs}");
    save("anchors.txt", &pairs)?;
    if options.plot { plot(options, &shapes, &fit.anchors) } else { Ok(()) }
}

/// Fails if an output would replace a file that does not look like this command's or Darknet's.
fn check_outputs(options: &AnchorOptions) -> Result<()> {
    /// The header of a PNG of 700 by 700 pixels, decoded as text.
    const PLOT_HEADER: &str = "IHDR\0\0\x02\u{fffd}\0\0\x02\u{fffd}";
    let guard = OverwriteGuard::new([&options.data], options.overwrite);
    let is_pairs =
        |text: &str| text.contains(',') && text.chars().all(|c| "0123456789., ".contains(c));
    guard.check(Path::new("anchors.txt"), is_pairs)?;
    guard.check(Path::new("counters_per_class.txt"), |text| {
        text.starts_with("counters_per_class")
    })?;
    guard.check(Path::new("cloud.png"), |start| !options.plot || start.contains(PLOT_HEADER))
}

/// The shapes of the boxes of `image` in an input of `size`. Only `letter_box` makes it read the
/// image's header; an image without one counts as stretched.
pub fn shapes_of(
    image: &Path,
    truths: &[Truth],
    size: Size,
    letter_box: bool,
) -> impl Iterator<Item = Shape> {
    let header = letter_box.then(|| Header::read(image).ok()).flatten();
    anchors::shapes_in(size, header.map(|header| header.size()), truths)
}

fn read_boxes(data: &DataFile, options: &AnchorOptions) -> Result<(Vec<Truth>, Vec<Shape>)> {
    let (list, mut images) = (data.train()?, 0);
    list.for_each(|_, _| {
        images += 1;
        Ok(())
    })?;
    outln!(" read labels from {images} images ");
    let (mut truths, mut findings, mut done) = (Vec::new(), Findings::default(), 0);
    let mut shapes = Vec::new();
    let mut reader = labels::Reader::new(Rules { classes: limits::CLASSES, clip: false });
    let annotations = list.annotations(limits::CLASSES)?;
    let bar = Bar::new("Reading labels", true);
    list.for_each(|_, listed| {
        let image = list.resolve(listed);
        let (path, first) = (list.resolve(&labels::path_for(&image)), truths.len());
        if path.exists() && annotations.coco().is_none() {
            reader.read(&path, &mut truths);
        } else {
            let labels = reader.read_for(&image, || super::images::size_of(&image), &annotations);
            truths.extend(labels.unwrap_or_default().truths);
        }
        shapes.extend(shapes_of(&image, &truths[first..], options.size, options.letter_box));
        bar.suspend(|| report_wrong_labels(&path, &truths[first..], &mut findings));
        done += 1;
        bar.show(done, images);
        Ok(())
    })?;
    drop(bar);
    findings.merge(reader.finish());
    out!("\r loaded \t image: {images} \t box: {}\n all loaded. \n", truths.len());
    super::images::report_findings(&findings).map(|()| (truths, shapes))
}

fn report_wrong_labels(path: &Path, truths: &[Truth], findings: &mut Findings) {
    for (index, &Truth { rect: Rect { x, y, w, h }, .. }) in truths.iter().enumerate() {
        if [x, y, w, h].iter().any(|&value| value <= 0.0 || value > 1.0) {
            let values =
                format!("j = {index}, x = {x:.6}, y = {y:.6}, width = {w:.6}, height = {h:.6}");
            outln!("\n\nWrong label: {} - {values} ", path.display());
            findings.note(&WRONG_LABEL, path, None, format_args!("Wrong label: {values}"));
        }
    }
}

fn count_boxes(truths: &[Truth], min_classes: usize) -> String {
    let classes = truths.iter().map(|truth| truth.class as usize + 1).fold(min_classes, usize::max);
    let mut counts = vec![0_usize; classes];
    truths.iter().for_each(|truth| counts[truth.class as usize] += 1);
    counts.iter().map(usize::to_string).collect::<Vec<_>>().join(", ")
}

fn save(name: &str, text: &str) -> Result<()> {
    os::write_atomically(Path::new(name), |file| file.write_all(text.as_bytes()))
}

/// Plots each box as a dot at its width and height, in the colour of its best-fitting anchor.
fn plot(options: &AnchorOptions, shapes: &[Shape], anchors: &[Shape]) -> Result<()> {
    const SIDE: usize = 700;
    let mut picture = Picture::new(Size::new(SIDE, SIDE), 3, 0);
    let scale = |length: f32, input_side: usize| (length / input_side as f32 * SIDE as f32) as i32;
    let point = |[w, h]: Shape| (scale(w, options.size.width), scale(h, options.size.height));
    for &shape in shapes {
        picture.disc(
            point(shape),
            1,
            class_colour(anchors::nearest(shape, anchors).0, anchors.len()),
        );
    }
    anchors.iter().for_each(|&anchor| picture.outline((0, 0), point(anchor), 1, [255; 3]));
    picture.save(Path::new("cloud.png"), 100)?;
    if !options.dont_show
        && let Ok(mut window) = Window::open("clusters")
    {
        window.show(picture.pixels());
        window.wait_for_key(None);
    }
    Ok(())
}
