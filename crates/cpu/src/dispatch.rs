//! Chooses the instruction set, and calls each op's kernel.

use super::context::Context;
use super::simd::{self, Vector, prefers_narrow};
use super::{activate, attention, blend, conv, dropout, heads, movement, normalize, planes};
use super::{layer_norm, per_image, pooling, statistics, update, window_attention};
use darknet_ops::{ActivateBackward, ChannelProduct, Op, View};

/// All kernels, compiled for one instruction set. One exists only if this processor supports it.
#[derive(Clone, Copy, Debug)]
pub struct KernelSet {
    name: &'static str,
    execute: fn(&mut Context<'_>, &Op),
}

impl KernelSet {
    /// The sets that this processor can run, fastest first.
    pub fn available() -> Vec<Self> {
        let sets = [
            #[cfg(target_arch = "x86_64")]
            simd::Avx512::is_available().then_some(Self::of::<simd::Avx512>("avx512")),
            #[cfg(target_arch = "x86_64")]
            simd::Avx2::is_available().then_some(Self::of::<simd::Avx2>("avx2")),
            Some(Self::of::<simd::Portable>("portable")),
            // Emulates AVX-512's vector width and tile shape, so that any machine can test them.
            #[cfg(debug_assertions)]
            Some(Self::of::<simd::Array<4, 32>>("16 lanes")),
        ];
        sets.into_iter().flatten().collect()
    }

    const fn of<V: Vector>(name: &'static str) -> Self {
        Self { name, execute: execute::<V> }
    }

    pub const fn name(self) -> &'static str {
        self.name
    }

    pub(super) fn execute(self, context: &mut Context<'_>, op: &Op) {
        (self.execute)(context, op);
    }
}

fn share_of_a_pixel(view: &View) -> f32 {
    1.0 / (view.height * view.width) as f32
}

fn execute<V: Vector>(context: &mut Context<'_>, op: &Op) {
    match op {
        Op::LoadPixels { output } => planes::load_pixels::<V>(context, output),
        Op::LoadTiles { .. } | Op::Resize { .. } | Op::Detect(_) => {
            unreachable!("planning has asked `supports`")
        }
        Op::LoadPlanes { offset, output } => planes::load_planes::<V>(context, *offset, output),
        Op::Export { input, offset } => planes::export::<V>(context, input, *offset),

        Op::Conv(op) => conv::forward::<V>(context, op),
        Op::ConvBackwardData { filter, output_gradient, input_gradient } => {
            conv::backward_data::<V>(context, filter, output_gradient, input_gradient);
        }
        Op::ConvBackwardWeights { filter, input, output_gradient } => {
            conv::backward_weights::<V>(context, filter, input, output_gradient);
        }
        Op::Binarize { weights, binary, filters } => {
            conv::binarize(context, *weights, *binary, *filters);
        }

        Op::Activate { output: view, .. }
        | Op::ActivateBackward(ActivateBackward { input: view, .. })
            if prefers_narrow::<V>(view.channels) =>
        {
            execute::<V::Narrow>(context, op)
        }
        Op::Moments { input, statistics } => statistics::moments::<V>(context, input, statistics),
        Op::Activate { input, pointwise, residual, output } => {
            activate::forward::<V>(context, [input, output], pointwise, residual.as_ref());
        }
        Op::ActivateBackward(op) => activate::backward::<V>(context, op),
        Op::BiasBackward { output_gradient, biases } => {
            activate::bias_backward::<V>(context, output_gradient, *biases);
        }
        Op::NormalizeChannels { kind, input, output } => {
            normalize::forward(context, *kind, input, output);
        }
        Op::NormalizeChannelsBackward { kind, output, output_gradient, input_gradient } => {
            normalize::backward(context, *kind, output, output_gradient, input_gradient);
        }

        Op::LayerNorm { norm, input, output } => {
            layer_norm::forward::<V>(context, norm, input, output)
        }
        Op::LayerNormBackward { norm, input, output_gradient, input_gradient, learn } => {
            layer_norm::backward::<V>(
                context,
                norm,
                [input, output_gradient],
                input_gradient,
                *learn,
            );
        }

        Op::Attention { attention, input, output } => {
            attention::forward::<V>(context, *attention, input, output);
        }
        Op::AttentionBackward { attention, input, output_gradient, input_gradient } => {
            attention::backward::<V>(context, *attention, input, output_gradient, input_gradient);
        }

        Op::WindowAttention { attention, input, output } => {
            window_attention::forward::<V>(context, attention, input, output);
        }
        Op::WindowAttentionBackward {
            attention,
            input,
            output_gradient,
            input_gradient,
            learn,
        } => {
            window_attention::backward::<V>(
                context,
                attention,
                [input, output_gradient],
                input_gradient,
                *learn,
            );
        }

        Op::MaxPool { window, input, output, argmax } => {
            pooling::max::<V>(context, *window, input, output, argmax.as_ref());
        }
        Op::MaxPoolBackward { window, argmax, output_gradient, input_gradient } => {
            pooling::max_backward::<V>(context, *window, argmax, output_gradient, input_gradient);
        }
        Op::AveragePool { window, input, output } if window.is_global(input, output) => {
            per_image::sum::<V>(context, share_of_a_pixel(input), input, None, &output.assign());
        }
        Op::AveragePoolBackward { window, output_gradient, input_gradient }
            if window.is_global(&input_gradient.view, output_gradient) =>
        {
            let share = share_of_a_pixel(&input_gradient.view);
            per_image::spread::<V>(context, share, output_gradient, None, input_gradient);
        }
        Op::AveragePool { window, input, output } => {
            pooling::average(context, *window, input, output);
        }
        Op::AveragePoolBackward { window, output_gradient, input_gradient } => {
            pooling::average_backward(context, *window, output_gradient, input_gradient);
        }

        Op::Zero { output } => movement::zero(context, output),
        Op::Copy { input, output } => movement::copy::<V>(context, input, output),
        Op::Upsample { factor, scale, input, output } => {
            movement::upsample::<V>(context, *factor, *scale, input, output);
        }
        Op::Downsample { factor, scale, input, output } => {
            movement::downsample(context, *factor, *scale, input, output);
        }
        Op::Reorder { reorder, input, output } => {
            movement::reorder(context, *reorder, input, output)
        }
        Op::Multiply { left, right, output } => match ChannelProduct::of(left, right, &output.view)
        {
            Some(ChannelProduct::Scaling) => {
                per_image::spread::<V>(context, 1.0, right, Some(left), output)
            }
            Some(ChannelProduct::Sum) => {
                per_image::sum::<V>(context, 1.0, left, Some(right), output)
            }
            None => blend::multiply(context, [left, right], output),
        },
        Op::Weigh { blend, term, input, output } => {
            blend::weigh(context, blend, *term, input, output)
        }
        Op::WeighBackward { blend, term, input, output_gradient } => {
            blend::weigh_backward(context, blend, *term, [input, output_gradient]);
        }
        Op::DropPath { drop, input, residual, output } => {
            per_image::drop_path::<V>(context, *drop, input, residual.as_ref(), output);
        }
        Op::Dropout { dropout, input, output } => dropout::apply(context, dropout, input, output),

        Op::HeadOutput { head, offset } => heads::output::<V>(context, head, *offset),
        Op::HeadLoss { head, index, gradients } => {
            heads::loss::<V>(context, head, *index, gradients);
        }
        Op::Update(op) => update::step::<V>(context, op),
    }
}
