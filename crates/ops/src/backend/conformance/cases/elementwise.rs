//! Conformance cases for the ops that load, move, multiply or drop single elements.

use super::{Builder, EXTENTS, Extent, Layout, Suite, mode, variation};
use crate::{Blend, BlendNorm, DropPath, Dropout, Op, Pass, Reorder};

pub(super) fn add(suite: &mut Suite) {
    transfers(suite);
    resampling(suite);
    products(suite);
    blends(suite);
    dropouts(suite);
    drop_paths(suite);
}

fn transfers(suite: &mut Suite) {
    // Every case uses these two ops. They are also tested alone, so that a failure names them.
    for op in ["LoadPlanes", "Export"] {
        for (i, extent) in EXTENTS.into_iter().enumerate().take(4) {
            suite.add(op, format!("{extent:?}"), variation(i).0, move |b| _ = b.input(extent));
        }
    }
    for (i, channels) in [3, 1, 3, 4].into_iter().enumerate() {
        let extent = [2, 5 + i, 7, channels];
        suite.add("LoadPixels", format!("{extent:?}"), variation(i / 2).0, move |b| {
            let words = extent.iter().product::<usize>().div_ceil(4);
            b.data.planes.extend((0..words).map(|_| f32::from_bits(b.rng.bits() as u32)));
            let output = b.output(extent);
            b.push(Op::LoadPixels { output });
        });
    }
    for (i, extent) in EXTENTS.into_iter().enumerate() {
        suite.add("Zero", format!("{extent:?}"), variation(i + i / 4).0, move |b| {
            let output = b.output(extent);
            b.push(Op::Zero { output });
        });
    }
    suite.add_for_each_extent("Copy", "", |b, extent, accumulate| {
        let (input, output) = (b.input(extent), b.target(extent, accumulate));
        b.push(Op::Copy { input, output });
    });
}

fn resampling(suite: &mut Suite) {
    for (i, coarse @ [images, height, width, channels]) in EXTENTS.into_iter().enumerate().take(7) {
        let (factor, scale) = ([2, 2, 4, 3][i % 4], [1.0, 0.5][i % 2]);
        let (layout, accumulate) = variation(i);
        // In some cases the larger size is not a multiple of the factor.
        let fine = [images, height * factor + i / 3 % 2, width * factor + i / 5, channels];
        let name = format!("{coarse:?} and {fine:?}, scale {scale}, {}", mode(accumulate));
        suite.add("Upsample", &name, layout, move |b| {
            let (input, output) = (b.input(coarse), b.target(fine, accumulate));
            b.push(Op::Upsample { factor, scale, input, output });
        });
        suite.add("Downsample", &name, layout, move |b| {
            let (input, output) = (b.input(fine), b.target(coarse, accumulate));
            b.push(Op::Downsample { factor, scale, input, output });
        });
    }
    suite.add("Upsample", "whole cache lines, assigning", Layout::Packed, |b| {
        let (input, output) = (b.input([2, 3, 5, 32]), b.target([2, 6, 10, 32], false));
        b.push(Op::Upsample { factor: 2, scale: 1.0, input, output });
    });
    for i in 0..12 {
        let (stride, channels) = [(2, 8), (2, 12), (3, 9)][i / 4];
        let reorder = Reorder { stride, scrambled: i / 2 % 2 == 1, inverse: i % 2 == 1 };
        let (layout, accumulate) = variation(i + i / 4);
        let name = format!("{reorder:?}, {channels} channels, {}", mode(accumulate));
        suite.add("Reorder", name, layout, move |b| {
            let wide = [2, 2 * stride, 3 * stride, channels];
            let deep = [2, 2, 3, channels * stride * stride];
            let (from, to) = if reorder.inverse { (deep, wide) } else { (wide, deep) };
            let (input, output) = (b.input(from), b.target(to, accumulate));
            b.push(Op::Reorder { reorder, input, output });
        });
    }
}

fn products(suite: &mut Suite) {
    for i in 0..28 {
        let full @ [images, height, width, channels] =
            [EXTENTS[0], EXTENTS[1], EXTENTS[7], [2, 9, 8, 136]][i / 7];
        let (per_channel, per_pixel) = ([images, 1, 1, channels], [images, height, width, 1]);
        let extents = [
            [full, full, full],
            [full, per_channel, full],
            [per_channel, full, full],
            [full, per_pixel, full],
            [per_pixel, full, full],
            [full, full, per_channel],
            [full, full, per_pixel],
        ][i % 7];
        let (layout, accumulate) = variation(i);
        suite.add("Multiply", format!("{extents:?}, {}", mode(accumulate)), layout, move |b| {
            let (left, right) = (b.input(extents[0]), b.input(extents[1]));
            let output = b.target(extents[2], accumulate);
            b.push(Op::Multiply { left, right, output });
        });
    }
}

fn blends(suite: &mut Suite) {
    for i in 0..12 {
        let norm = [BlendNorm::Softmax, BlendNorm::Relu, BlendNorm::None][i % 3];
        let (per_channel, terms) = (i / 3 % 2 == 1, 2 + i / 6);
        let (extent, term, (layout, accumulate)) = (EXTENTS[i % 8], i % terms, variation(i));
        let blend = move |b: &mut Builder| {
            let len = terms * if per_channel { extent[3] } else { 1 };
            Blend { weights: b.param(len, -0.5..1.5), terms, norm }
        };
        let name =
            format!("{norm:?}, term {term} of {terms}, by channel {per_channel}, {extent:?}");
        let case = suite.add("Weigh", format!("{name}, {}", mode(accumulate)), layout, move |b| {
            let (blend, input, output) = (blend(b), b.input(extent), b.target(extent, accumulate));
            b.push(Op::Weigh { blend, term, input, output });
        });
        case.rerun = i < 6;
        suite.add("WeighBackward", name, layout, move |b| {
            b.pass = Pass::Backward;
            // Mostly positive values, or the sum would be small beside its rounding errors.
            let input = b.input_of(extent, |rng, _| rng.unit());
            let output_gradient = b.input_of(extent, |rng, _| rng.uniform(-0.5, 1.0));
            let blend = blend(b);
            b.push(Op::WeighBackward { blend, term, input, output_gradient });
        });
    }
}

fn drop_paths(suite: &mut Suite) {
    suite.add_for_each_extent(
        "DropPath",
        "",
        |b, [images, height, width, channels], accumulate| {
            // Enough images that some are dropped and some kept.
            let (extent, drop) =
                ([6 + images, height, width, channels], DropPath { salt: 9, probability: 0.4 });
            let (input, output) = (b.input(extent), b.target(extent, accumulate));
            let residual = (channels % 8 == 0).then(|| b.input(extent));
            b.push(Op::DropPath { drop, input, residual, output });
            b.pass = Pass::Backward;
        },
    );
}

fn dropouts(suite: &mut Suite) {
    let settings: [(f32, f32, Extent); 8] = [
        (0.5, 0.0, EXTENTS[0]),
        (0.3, 4.0, [2, 9, 7, 24]),
        (0.1, 0.0, EXTENTS[1]),
        (0.0, 0.0, EXTENTS[3]),
        (0.2, 3.0, [3, 6, 8, 17]),
        (0.02, 0.5, [2, 6, 5, 8]),
        // The block is as large as the image, so some images are dropped entirely.
        (0.7, 20.0, [8, 4, 4, 1]),
        (0.3, 2.5, EXTENTS[6]),
    ];
    for (i, (probability, block, extent)) in settings.into_iter().enumerate() {
        let dropout = Dropout { salt: 7 * i as u32, probability, block };
        let (layout, accumulate) = variation(i);
        let name = format!("{dropout:?}, {extent:?}, {}", mode(accumulate));
        let case = suite.add("Dropout", name, layout, move |b| {
            let (input, output) = (b.input(extent), b.target(extent, accumulate));
            b.push(Op::Dropout { dropout, input, output });
            b.pass = Pass::Backward;
        });
        (case.quick, case.rerun) = (i < 2, true);
    }
}
