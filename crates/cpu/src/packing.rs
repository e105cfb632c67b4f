//! Copies and transposes floats into the layouts that kernels read.

use super::simd::{Vector, for_lanes};
use super::tensor::Ptr;

/// Copies `count` floats, and fills the last vector with zeros.
#[inline(always)]
pub unsafe fn copy<V: Vector>(from: Ptr, to: Ptr, count: usize) {
    for_lanes!(V, count, |i, lanes| {
        // SAFETY: the caller provides `count` floats, rounded up to whole vectors in `to`.
        unsafe { (to + i).store((from + i).load::<V>(lanes), V::LANES) };
    });
}

/// Copies each row of a matrix as `copy` does.
#[inline(always)]
pub unsafe fn copy_rows<V: Vector>(
    mut from: Ptr,
    from_step: usize,
    [rows, columns]: [usize; 2],
    mut to: Ptr,
    to_step: usize,
) {
    // Several rows share the loop over the columns, which for short rows costs more than the copy.
    const AT_ONCE: usize = 4;
    // SAFETY: the caller guarantees access to both matrices.
    unsafe {
        for _ in 0..rows / AT_ONCE {
            for_lanes!(V, columns, |i, lanes| {
                for row in 0..AT_ONCE {
                    let values: V = (from + (row * from_step + i)).load(lanes);
                    (to + (row * to_step + i)).store(values, V::LANES);
                }
            });
            (from, to) = (from + AT_ONCE * from_step, to + AT_ONCE * to_step);
        }
        for row in 0..rows % AT_ONCE {
            copy::<V>(from + row * from_step, to + row * to_step, columns);
        }
    }
}

/// Transposes a matrix. `rows` and `columns` are the size of `from`.
#[inline(always)]
pub unsafe fn transpose<V: Vector>(
    from: Ptr,
    from_step: usize,
    [rows, columns]: [usize; 2],
    to: Ptr,
    to_step: usize,
) {
    let ends = |row, column| (from + (row * from_step + column), to + (column * to_step + row));
    let (block_rows, block_columns) = (rows / 8 * 8, columns / 8 * 8);
    // SAFETY: the caller guarantees access to both matrices.
    unsafe {
        for row in (0..block_rows).step_by(8) {
            for column in (0..block_columns).step_by(8) {
                let (from, to) = ends(row, column);
                V::transpose_8x8(from.0, from_step, to.0, to_step);
            }
        }
        for row in 0..rows {
            for column in if row < block_rows { block_columns } else { 0 }..columns {
                let (from, to) = ends(row, column);
                to.set(from.get());
            }
        }
    }
}
