//! Cases for the two ends of inference: resizing the images, and finding the boxes.

use super::{Builder, Layout, Suite};
use crate::backend::Store;
use crate::geometry::Size;
use crate::{Anchored, BoxCoding, BoxLevel, BoxQuery, Curve, Detect, Op, Request, Source};

pub(super) fn add(suite: &mut Suite) {
    for (channels, layout) in [(3, Layout::Packed), (1, Layout::Unaligned), (4, Layout::Aligned)] {
        suite.add("Resize", format!("{channels} channels"), layout, move |b| resize(b, channels));
    }
    let levels = [("every coding", 5, Size::new(4, 3)), ("many blocks", 3, Size::new(19, 17))];
    for (name, classes, cells) in levels.into_iter().chain([("one class", 1, Size::new(9, 7))]) {
        suite.add("Detect", name, Layout::Packed, move |b| detect(b, classes, cells));
    }
}

fn ask(b: &mut Builder, request: Request) {
    b.data.stores[Store::Requests as usize].extend_from_slice(bytemuck::cast_slice(&[request]));
}

/// Each format and alignment: shrunk, enlarged within a border, and from and to a single pixel.
fn resize(b: &mut Builder, channels: usize) {
    const FORMATS: usize = 6;
    let shapes = [[(31, 0..13), (23, 0..9)], [(5, 2..13), (3, 1..8)], [(1, 0..13), (6, 4..5)]];
    for axes in &shapes {
        for format in 0..FORMATS {
            let (is_planar, is_centred) = (format < 2, format % 2 == 1);
            let (values, offset) =
                (axes[0].0 * axes[1].0 * channels, 4 * b.data.planes.len() as u64);
            for _ in 0..if is_planar { values } else { values.div_ceil(4) } {
                let word =
                    if is_planar { b.rng.unit() } else { f32::from_bits(b.rng.bits() as u32) };
                b.data.planes.push(word);
            }
            let (is_fixed_point, is_reversed) = ((format == 3).into(), (format > 3).into());
            let plain = Source::new(axes.clone(), is_planar, is_centred);
            let source = Source { offset, fill: 0.4, is_fixed_point, is_reversed, ..plain };
            ask(b, Request { source, ..Request::default() });
        }
    }
    // An image that only fills the batch.
    ask(b, Request::default());
    let output = b.output([FORMATS * shapes.len() + 1, 9, 13, channels]);
    b.push(Op::Resize { output });
}

fn queries() -> [BoxQuery; 6] {
    let (share, unit) = ([1.0; 2], [1.0; 2]);
    let listing = BoxQuery { is_wanted: 1, threshold: 0.55, share, unit, ..BoxQuery::default() };
    let plain = BoxQuery { suppresses: 1, overlap: 0.31, ..listing };
    let in_pixels = BoxQuery { start: [0.0, 0.2], share: [1.0, 0.6], unit: [900.0, 90.0], ..plain };
    [
        BoxQuery { ties_by_class: 1, ..plain },
        // It has too many candidates.
        BoxQuery { threshold: 0.0, ..plain },
        BoxQuery { keeps_best_class: 1, ..plain },
        BoxQuery::default(),
        BoxQuery { uses_distance: 1, distance_power: 0.6, ties_by_class: 1, ..in_pixels },
        listing,
    ]
}

/// Each kind of level: its entries before the classes, whether it is planar, and its coding.
fn codings() -> [(usize, bool, Curve, BoxCoding); 7] {
    use Curve::{Exponential, Identity, Logistic, Square, SquaredLogistic, WideLogistic};
    let anchored = |offset, side, gaussian_shift, least_objectness| {
        let anchors = vec![[0.11, 0.17], [0.23, 0.13]];
        BoxCoding::Anchored(Anchored { anchors, offset, side, gaussian_shift, least_objectness })
    };
    [
        (5, true, Identity, anchored(Identity, Exponential, None, None)),
        (5, true, Identity, anchored(Identity, Square, None, None)),
        (9, true, Identity, anchored(Identity, Exponential, Some(-0.5), None)),
        (5, false, Identity, anchored(Logistic, Exponential, None, Some(0.7))),
        (5, false, Logistic, anchored(WideLogistic, SquaredLogistic, None, None)),
        (4, false, Logistic, BoxCoding::Distances { bins: 1 }),
        (12, false, Logistic, BoxCoding::Distances { bins: 3 }),
    ]
}

fn detect(b: &mut Builder, classes: usize, cells: Size) {
    let (queries, mut levels) = (queries(), Vec::new());
    for (before, is_planar, probability, coding) in codings() {
        let entries = before + classes;
        let mut level =
            BoxLevel { offset: 0, per_image: 0, cells, entries, is_planar, probability, coding };
        // The gap stands for a head's other levels.
        level.per_image = level.slots() * entries + 3;
        level.offset = b.outputs("a level".into(), queries.len() * level.per_image, true);
        let first_probability =
            before - usize::from(matches!(level.coding, BoxCoding::Anchored(_)));
        for (index, float) in
            b.data.stores[Store::Outputs as usize][level.offset..].iter_mut().enumerate()
        {
            let entry = index % level.per_image / level.steps()[2] % entries;
            // Few distinct probabilities, so that ties abound.
            let step = b.rng.below(4);
            *float = match probability {
                _ if before == 9 && entry % 2 == 1 => 0.125 * (step % 2) as f32,
                _ if entry < first_probability => b.rng.uniform(0.1, 0.9),
                Curve::Identity => [0.125, 0.375, 0.625, 1.0][step],
                _ => [-3.0, -2.0, 1.0, 4.0][step],
            };
        }
        levels.push(level);
    }
    let limit = levels.iter().map(BoxLevel::slots).sum::<usize>() - 1;
    let mut op = Detect { levels, images: queries.len(), classes, limit, offset: 0 };
    op.offset = b.outputs("the counts".into(), op.images, true);
    let rows = b.outputs("the rows".into(), op.end() - op.rows(0..0).start, false);
    b.data.stores[Store::Outputs as usize][rows..].fill(0.25);
    queries.into_iter().for_each(|query| ask(b, Request { query, ..Request::default() }));
    b.push(Op::Detect(op));
}
