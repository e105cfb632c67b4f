//! The list of conformance cases, with a file for each family of ops.

mod attention;
pub mod convolution;
mod elementwise;
mod heads;
mod inference;
pub mod layer_norm;
mod pointwise;
pub mod pooling;
mod tiles;
mod update;
pub mod window_attention;

use super::builder::{Builder, Extent, Layout};
use super::case_data::CaseData;
use crate::Constraints;
use crate::rng::{Purpose, Rng};
use xxhash_rust::xxh3::xxh3_64;

/// Odd extents, with channel counts around every vector width. The quick suite uses the first.
const EXTENTS: [Extent; 8] = [
    [2, 5, 7, 24],
    [3, 4, 3, 17],
    [2, 9, 5, 1],
    [1, 7, 11, 3],
    [2, 6, 4, 8],
    [1, 3, 5, 64],
    [2, 2, 3, 255],
    [2, 23, 29, 8],
];

pub struct Case {
    /// The `Op::name` of the op under test.
    pub op: &'static str,
    pub name: String,
    /// Whether the case is in the quick suite, which a GPU runs as a self-check at start.
    pub quick: bool,
    /// Whether the case runs a second time on other data, to catch stale packed weights.
    pub rerun: bool,
    layout: Layout,
    build: Box<dyn Fn(&mut Builder)>,
}

impl Case {
    /// Builds the case. Each `round` gives the same program with different data.
    pub fn data(&self, constraints: Constraints, round: u64) -> CaseData {
        let rng = Rng::new(xxh3_64(self.name.as_bytes()), Purpose::TestData, &[round]);
        let mut builder = Builder::new(rng, constraints, self.layout);
        (self.build)(&mut builder);
        if !self.quick {
            builder.probe_padding();
        }
        builder.finish()
    }
}

#[derive(Default)]
pub struct Suite(Vec<Case>);

impl Suite {
    /// Adds a case. The first case of each op is in the quick suite, and is rerun.
    pub fn add(
        &mut self,
        op: &'static str,
        name: impl AsRef<str>,
        layout: Layout,
        build: impl Fn(&mut Builder) + 'static,
    ) -> &mut Case {
        let first = self.0.iter().all(|case| case.op != op);
        let (name, build) = (format!("{}, {layout:?}", name.as_ref()), Box::new(build));
        self.0.push_mut(Case { op, name, quick: first, rerun: first, layout, build })
    }

    /// Adds a packed and a sliced case for each of [`EXTENTS`]. `build`'s flag means accumulate.
    fn add_for_each_extent(
        &mut self,
        op: &'static str,
        name: &str,
        build: impl Fn(&mut Builder, Extent, bool) + Copy + 'static,
    ) {
        for (i, extent) in EXTENTS.into_iter().enumerate() {
            let sliced = (Layout::ALL[1 + (i + 1) % 3], i % 2 == 0);
            for (layout, accumulate) in [(Layout::Packed, i % 2 == 1), sliced] {
                let name = format!("{name}{extent:?}, {}", mode(accumulate));
                self.add(op, name, layout, move |b| build(b, extent, accumulate));
            }
        }
    }
}

/// Case number `i`'s layout, and whether it accumulates: all eight pairs in turn.
fn variation(i: usize) -> (Layout, bool) {
    (Layout::ALL[i % 4], (i + i / 4) % 2 == 1)
}

fn mode(accumulate: bool) -> &'static str {
    if accumulate { "accumulating" } else { "assigning" }
}

pub fn all(more: Option<fn(&mut Suite)>) -> Vec<Case> {
    let mut suite = Suite::default();
    elementwise::add(&mut suite);
    tiles::add(&mut suite);
    convolution::add(&mut suite);
    pointwise::add(&mut suite);
    layer_norm::add(&mut suite);
    attention::add(&mut suite);
    window_attention::add(&mut suite);
    pooling::add(&mut suite);
    heads::add(&mut suite);
    inference::add(&mut suite);
    update::add(&mut suite);
    more.into_iter().for_each(|add| add(&mut suite));
    suite.0
}
