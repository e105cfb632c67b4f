//! Small exported functions: the version, the log callback, allocation, vectors and clocks.

use super::arguments::{self, CStrPtr, count, null_arg};
use super::boundary::ffi_guard;
use super::heap::CArray;
use crate::error::Result;
use crate::os::console::{self, LogCallback};
use std::ffi::{c_char, c_int};

#[unsafe(no_mangle)]
pub extern "C" fn darknet_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
extern "C" fn darknet_set_log_callback(callback: Option<LogCallback>) {
    console::set_log_callback(callback);
}

#[unsafe(no_mangle)]
extern "C" fn xcalloc_location(
    count: usize,
    size: usize,
    _: CStrPtr,
    _: CStrPtr,
    _line: c_int,
) -> *mut u8 {
    ffi_guard(|| CArray::zeroed(count.saturating_mul(size)).map(CArray::into_raw))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn top_k(values: *const f32, len: c_int, k: c_int, indices: *mut c_int) {
    ffi_guard(|| {
        // SAFETY: the header requires the caller to pass valid pointers.
        let values = unsafe { arguments::slice(values, count(len, "n")?, "the array of values") }?;
        // SAFETY: the header requires the caller to pass valid pointers.
        let indices =
            unsafe { arguments::slice_mut(indices, count(k, "k")?, "the array of indices") }?;
        let mut order: Vec<_> = (0..len).collect();
        order.sort_by(|&a, &b| values[b as usize].total_cmp(&values[a as usize]));
        order.resize(indices.len(), -1);
        indices.copy_from_slice(&order);
        Ok(())
    });
}

/// Yields a pointer to each element of a strided vector. Not references, as vectors may overlap.
fn strided(start: *mut f32, len: c_int, stride: c_int) -> Result<impl Iterator<Item = *mut f32>> {
    if start.is_null() && len > 0 {
        return Err(null_arg("the vector"));
    }
    Ok((0..len as isize).map(move |index| start.wrapping_offset(index * stride as isize)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn axpy_cpu(
    len: c_int,
    a: f32,
    x: *mut f32,
    x_stride: c_int,
    y: *mut f32,
    y_stride: c_int,
) {
    ffi_guard(|| {
        let pairs = strided(x, len, x_stride)?.zip(strided(y, len, y_stride)?);
        // SAFETY: the header requires the caller to pass valid pointers.
        pairs.for_each(|(x, y)| unsafe { *y += a * *x });
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fill_cpu(len: c_int, value: f32, x: *mut f32, stride: c_int) {
    // SAFETY: the header requires the caller to pass valid pointers.
    ffi_guard(|| strided(x, len, stride).map(|vector| vector.for_each(|x| unsafe { *x = value })));
}

fn clock_seconds(clock: libc::clockid_t) -> f64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is writable.
    unsafe { libc::clock_gettime(clock, &raw mut now) };
    now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
}

#[unsafe(no_mangle)]
extern "C" fn get_time_point() -> f64 {
    clock_seconds(libc::CLOCK_MONOTONIC) * 1e6
}

#[unsafe(no_mangle)]
extern "C" fn what_time_is_it_now() -> f64 {
    clock_seconds(libc::CLOCK_REALTIME)
}
