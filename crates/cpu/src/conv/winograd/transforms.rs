//! Winograd's matrices. F(4, 3) interpolates at 0, ±A, ±B and infinity; F(4, 2) leaves out 0.

use crate::simd::Vector;

// These points lose several times less precision than the textbook's 1 and 2, at the same cost.
const A: f32 = 0.625;
const B: f32 = 1.5;
const A2: f32 = A * A;
const B2: f32 = B * B;
// The reciprocals of Lagrange's denominators.
const AT_0: f32 = 1.0 / (A2 * B2);
const AT_A: f32 = 1.0 / (2.0 * A2 * (A2 - B2));
const AT_B: f32 = 1.0 / (2.0 * B2 * (B2 - A2));
// The same without the point 0, at +A and +B. At -A and -B they have the other sign.
const PAIR_AT_A: f32 = A * AT_A;
const PAIR_AT_B: f32 = B * AT_B;

/// A linear map that is applied to the columns of a square and then to its rows.
pub trait Transform<const FROM: usize, const TO: usize> {
    fn line<V: Vector>(values: [V; FROM]) -> [V; TO];

    /// `load` and `store` take a row and a column.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep arrays in registers")]
    fn square<V: Vector>(load: impl Fn(usize, usize) -> V, store: impl Fn(usize, usize, V)) {
        let mut by_column = [[V::zero(); TO]; FROM];
        for column in 0..FROM {
            let mut values = [V::zero(); FROM];
            for row in 0..FROM {
                values[row] = load(row, column);
            }
            by_column[column] = Self::line(values);
        }
        for row in 0..TO {
            let mut values = [V::zero(); FROM];
            for column in 0..FROM {
                values[column] = by_column[column][row];
            }
            let values = Self::line(values);
            for column in 0..TO {
                store(row, column, values[column]);
            }
        }
    }
}

/// Transforms a tile of input with its border.
pub struct Input;

impl Transform<6, 6> for Input {
    #[inline(always)]
    fn line<V: Vector>([d0, d1, d2, d3, d4, d5]: [V; 6]) -> [V; 6] {
        let (even_a, odd_a) = (d2.scale_add(-B2, d4), d1.scale_add(-B2, d3));
        let (even_b, odd_b) = (d2.scale_add(-A2, d4), d1.scale_add(-A2, d3));
        [
            d0.scale_add(A2 * B2, d2.scale_add(-A2 - B2, d4)),
            odd_a.scale_add(A, even_a),
            odd_a.scale_add(-A, even_a),
            odd_b.scale_add(B, even_b),
            odd_b.scale_add(-B, even_b),
            d1.scale_add(A2 * B2, d3.scale_add(-A2 - B2, d5)),
        ]
    }
}

impl Transform<5, 5> for Input {
    #[inline(always)]
    fn line<V: Vector>([d0, d1, d2, d3, d4]: [V; 5]) -> [V; 5] {
        let (even_a, odd_a) = (d0.scale_add(-B2, d2), d1.scale_add(-B2, d3));
        let (even_b, odd_b) = (d0.scale_add(-A2, d2), d1.scale_add(-A2, d3));
        [
            even_a.scale_add(A, odd_a),
            even_a.scale_add(-A, odd_a),
            even_b.scale_add(B, odd_b),
            even_b.scale_add(-B, odd_b),
            d0.scale_add(A2 * B2, d2.scale_add(-A2 - B2, d4)),
        ]
    }
}

/// Transforms a filter.
pub struct Kernel;

impl Transform<3, 6> for Kernel {
    #[inline(always)]
    fn line<V: Vector>([g0, g1, g2]: [V; 3]) -> [V; 6] {
        let (even_a, even_b) = (g2.scale_add(A2, g0).scale(AT_A), g2.scale_add(B2, g0).scale(AT_B));
        [
            g0.scale(AT_0),
            g1.scale_add(A * AT_A, even_a),
            g1.scale_add(-A * AT_A, even_a),
            g1.scale_add(B * AT_B, even_b),
            g1.scale_add(-B * AT_B, even_b),
            g2,
        ]
    }
}

impl Transform<2, 5> for Kernel {
    #[inline(always)]
    fn line<V: Vector>([g0, g1]: [V; 2]) -> [V; 5] {
        let (odd_a, odd_b) = (g1.scale(A * PAIR_AT_A), g1.scale(B * PAIR_AT_B));
        [
            g0.scale_add(PAIR_AT_A, odd_a),
            g0.scale_add(-PAIR_AT_A, odd_a),
            g0.scale_add(PAIR_AT_B, odd_b),
            g0.scale_add(-PAIR_AT_B, odd_b),
            g1,
        ]
    }
}

/// Transforms the products back into a tile of output.
pub struct Output;

impl Transform<6, 4> for Output {
    #[inline(always)]
    fn line<V: Vector>([m0, m1, m2, m3, m4, m5]: [V; 6]) -> [V; 4] {
        let (even_a, odd_a, even_b, odd_b) = (m1 + m2, m1 - m2, m3 + m4, m3 - m4);
        [
            m0 + even_a + even_b,
            odd_a.scale_add(A, odd_b.scale(B)),
            even_a.scale_add(A2, even_b.scale(B2)),
            odd_a.scale_add(A * A2, odd_b.scale_add(B * B2, m5)),
        ]
    }
}

impl Transform<5, 4> for Output {
    #[inline(always)]
    fn line<V: Vector>([m1, m2, m3, m4, m5]: [V; 5]) -> [V; 4] {
        // Adding -0 changes nothing, so the compiler leaves it out.
        <Self as Transform<6, 4>>::line([V::splat(-0.0), m1, m2, m3, m4, m5])
    }
}

/// Transforms a tile of the output's gradient: the transpose of [`Output`].
pub struct OutputGradient;

impl Transform<4, 6> for OutputGradient {
    #[inline(always)]
    fn line<V: Vector>([y0, y1, y2, y3]: [V; 4]) -> [V; 6] {
        let (even_a, odd_a) = (y2.scale_add(A2, y0), y3.scale_add(A2, y1));
        let (even_b, odd_b) = (y2.scale_add(B2, y0), y3.scale_add(B2, y1));
        [
            y0,
            odd_a.scale_add(A, even_a),
            odd_a.scale_add(-A, even_a),
            odd_b.scale_add(B, even_b),
            odd_b.scale_add(-B, even_b),
            y3,
        ]
    }
}

impl Transform<4, 5> for OutputGradient {
    #[inline(always)]
    fn line<V: Vector>(values: [V; 4]) -> [V; 5] {
        let [_, without_zero @ ..] = <Self as Transform<4, 6>>::line(values);
        without_zero
    }
}

/// Transforms the products back into a filter's gradient: the transpose of [`Kernel`].
pub struct KernelGradient;

impl Transform<6, 3> for KernelGradient {
    #[inline(always)]
    fn line<V: Vector>([u0, u1, u2, u3, u4, u5]: [V; 6]) -> [V; 3] {
        let (even_a, even_b) = (u1 + u2, u3 + u4);
        [
            even_a.scale_add(AT_A, even_b.scale_add(AT_B, u0.scale(AT_0))),
            (u1 - u2).scale_add(A * AT_A, (u3 - u4).scale(B * AT_B)),
            even_a.scale_add(A2 * AT_A, even_b.scale_add(B2 * AT_B, u5)),
        ]
    }
}

impl Transform<5, 2> for KernelGradient {
    #[inline(always)]
    fn line<V: Vector>([u1, u2, u3, u4, u5]: [V; 5]) -> [V; 2] {
        [
            (u1 - u2).scale_add(PAIR_AT_A, (u3 - u4).scale(PAIR_AT_B)),
            (u1 + u2).scale_add(A * PAIR_AT_A, (u3 + u4).scale_add(B * PAIR_AT_B, u5)),
        ]
    }
}
