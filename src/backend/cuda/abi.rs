//! The CUDA kernels' arguments. The headers in `kernels/` declare and explain the same structs.
//!
//! An [`Address`] is a device pointer, and 0 is null. An enum is a `u32`, in the order of its
//! variants in `ops`. `NoUninit` proves that no struct has hidden padding.

use crate::ops;
use bytemuck::NoUninit;

pub type Address = u64;

macro_rules! structs {
    ($($name:ident { $($($field:ident),+: $type:ty;)* })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Default, NoUninit)]
        pub struct $name {
            $($(pub $field: $type,)+)*
        }
    )*};
}

structs! {
    Tensor {
        data: Address;
        element, images, height, width, channels, stride, padding, accumulate: u32;
    }
    Axis { size, stride, padding, dilation: u32; }
    Window { y, x: Axis; }
    LossScale { factor: f32; clean_updates: u32; }
    Traversal { pixels, channels, vectorized, element: u32; }
    Partials { sums: Address; rows, channels: u32; }
    Pointwise { biases, scales, means, inv_stds: Address; rolling, activation: u32; epsilon, padding: f32; }
    Reorder { stride, scrambled, inverse: u32; }
    Blend { weights: Address; terms, term, width, norm: u32; }
    Dropout { salt: u32; probability, block: f32; }
    Packing { weights, packed: Tensor; first_block, unused: u32; }
    Convolution {
        input, output: Tensor;
        weights: Address;
        window: Window;
        groups, splits, rows, columns, depth, tiled: u32;
    }
    Attention {
        input, output_gradient: Tensor;
        softmaxes: Address;
        heads, key_width, value_width: u32;
        scale: f32;
    }
    WindowAttention {
        input, output_gradient: Tensor;
        table, biases, partials: Address;
        heads, head_width, size, shift_y, shift_x, rolls_first, windows: u32;
        scale: f32;
    }
    LayerNorm { biases, scales: Address; epsilon: f32; vectorized: u32; }
    Trainable {
        offset: u64;
        length, first_block: u32;
        rate, bias_rate, decay, max_update, max_value, muon_rate: f32;
        repeats, rolling: u32;
    }
    Optimizer {
        table, parameters, gradients, momentum, variance, average, skipped, squares, clipping: Address;
        entries, rule: u32;
        b1, b2, epsilon, max_norm: f32;
    }
    Factor { data: Address; line_step, depth_step: u32; }
    MatrixProduct {
        left, right: Factor;
        result: Address;
        rows, columns, depth, first_block: u32;
        of_product, of_left, of_identity: f32;
        result_element: u32;
    }
}

impl From<ops::Window> for Window {
    fn from(window: ops::Window) -> Self {
        let [y, x] = [window.y, window.x].map(|axis| Axis {
            size: axis.size as u32,
            stride: axis.stride as u32,
            padding: axis.padding as u32,
            dilation: axis.dilation as u32,
        });
        Self { y, x }
    }
}

impl Tensor {
    /// Describes contiguous matrices as a tensor. `shape` is `[matrices, rows, columns]`.
    pub fn matrices(data: Address, element: ops::Element, shape: [usize; 3]) -> Self {
        let [images, width, channels] = shape.map(|extent| extent as u32);
        let element = element as u32;
        Self {
            data,
            element,
            images,
            height: 1,
            width,
            channels,
            stride: channels,
            ..Self::default()
        }
    }
}
