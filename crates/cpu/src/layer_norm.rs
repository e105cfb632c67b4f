//! Layer norm. A pixel stays in the L1 cache while its channels are read three times.

use super::context::Context;
use super::conv::Partials;
use super::prefetch::prefetch;
use super::simd::{MAX_LANES, Vector, for_lanes, vectorized};
use super::tensor::Ptr;
use darknet_ops::{LayerNorm, Target, View};

const FLOATS_AHEAD: usize = 2048;

pub fn forward<V: Vector>(context: &Context<'_>, norm: &LayerNorm, input: &View, output: &View) {
    let (input, output) = (context.tensor(input), context.tensor(output));
    let (scales, biases) = (context.param(norm.scales), context.param(norm.biases));
    let (tasks, channels, epsilon) = (input.split_pixels(), input.channels, norm.epsilon);
    context.parallel(tasks.count(), |task, _| {
        vectorized!(V, {
            for pixel in tasks.range(task) {
                // SAFETY: each task has separate pixels, and the norm has their channels.
                unsafe {
                    let (x, to) =
                        (Centred::new::<V>(input.pixel(pixel), channels), output.pixel(pixel));
                    let mut squares = V::zero();
                    for_lanes!(V, channels, |c, lanes| {
                        let x: V = x.load(c, lanes);
                        squares = x.mul_add(x, squares);
                    });
                    let inverse = (squares.sum() / channels as f32 + epsilon).sqrt().recip();
                    for_lanes!(V, channels, |c, lanes| {
                        let standard = x.load::<V>(c, lanes).scale(inverse);
                        let y =
                            standard.mul_add((scales + c).load(lanes), (biases + c).load(lanes));
                        (to + c).store(y, lanes);
                    });
                }
            }
        });
    });
}

pub fn backward<V: Vector>(
    context: &mut Context<'_>,
    norm: &LayerNorm,
    operands: [&View; 2],
    &Target { view, accumulate }: &Target,
    learn: bool,
) {
    let ([input, upstream], target) =
        (operands.map(|view| context.tensor(view)), context.tensor(&view));
    let (tasks, channels, epsilon) = (input.split_pixels(), input.channels, norm.epsilon);
    let (scales, share) = (context.param(norm.scales), (channels as f32).recip());
    let partials = [(); 2].map(|()| Partials::new(context, tasks.count(), channels));
    context.parallel(tasks.count(), |task, _| {
        let ([by_bias, by_scale], pixels) =
            (partials.map(|sums| sums.part(task)), tasks.range(task));
        vectorized!(V, {
            for pixel in pixels.clone() {
                let (from, to) = (upstream.pixel(pixel), target.pixel(pixel));
                // SAFETY: each task has separate pixels and partial sums.
                unsafe {
                    let x = Centred::new::<V>(input.pixel(pixel), channels);
                    let [mut squares, mut sum, mut products] = [V::zero(); 3];
                    for_lanes!(V, channels, |c, lanes| {
                        prefetch((from + (c + FLOATS_AHEAD)).0);
                        let x: V = x.load(c, lanes);
                        let g = (from + c).load::<V>(lanes) * (scales + c).load(lanes);
                        (squares, sum, products) =
                            (x.mul_add(x, squares), sum + g, g.mul_add(x, products));
                    });
                    let inverse = (squares.sum() * share + epsilon).sqrt().recip();
                    let offset = V::splat(sum.sum() * share);
                    let slope = products.sum() * share * inverse;
                    for_lanes!(V, channels, |c, lanes| {
                        let (standard, g) =
                            (x.load::<V>(c, lanes).scale(inverse), (from + c).load::<V>(lanes));
                        let through =
                            g * (scales + c).load(lanes) - standard.scale_add(slope, offset);
                        (to + c).put(through.scale(inverse), lanes, accumulate);
                        (by_bias + c).put(g, lanes, pixel > pixels.start);
                        (by_scale + c).put(g * standard, lanes, pixel > pixels.start);
                    });
                }
            }
        });
    });
    if learn {
        for (partials, param) in partials.iter().zip([norm.biases, norm.scales]) {
            partials.add_to(context, context.gradient(param), |index| index);
        }
    }
}

/// A pixel's channels, less their mean.
struct Centred {
    start: Ptr,
    means: [f32; MAX_LANES],
}

impl Centred {
    /// # Safety
    /// The channels must stay readable.
    #[inline(always)]
    unsafe fn new<V: Vector>(start: Ptr, channels: usize) -> Self {
        let mut sum = V::zero();
        for_lanes!(V, channels, |c, lanes| {
            prefetch((start + (c + FLOATS_AHEAD)).0);
            // SAFETY: the caller guarantees access to the channels.
            sum = sum + unsafe { (start + c).load(lanes) };
        });
        Self { start, means: V::splat(sum.sum() / channels as f32).to_array() }
    }

    /// The other lanes are 0.
    #[inline(always)]
    unsafe fn load<V: Vector>(&self, c: usize, lanes: usize) -> V {
        // SAFETY: the caller guarantees access to the channels, and no vector is longer than `means`.
        unsafe { (self.start + c).load::<V>(lanes) - V::load(self.means.as_ptr(), lanes) }
    }
}
