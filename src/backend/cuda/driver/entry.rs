//! Stubs for the CUDA driver functions that this crate calls through `cust`.
//!
//! Each is defined here as a hidden symbol that forwards to `libcuda.so.1`, which is loaded at the
//! first call. So the program does not depend on that library, and starts without a driver.

#![allow(non_snake_case)]

use super::sys::LIBRARY;
use std::sync::LazyLock;

const NOT_FOUND: u32 = 500;
const UNKNOWN: u32 = 999;

/// Keeps the codes that these functions document. A newer one is no valid value of `cust`'s enum.
fn to_cust_code(code: u32) -> u32 {
    if matches!(code, 0..=4 | 101 | 201) { code } else { UNKNOWN }
}

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp {}"
    };
}
#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "b {}"
    };
}

/// Defines the stubs. All arguments are integers or pointers, so each is passed as a `usize`.
macro_rules! forward {
    ($($name:ident($($argument:ident),*);)*) => {$(
        mod $name {
            use super::*;

            type Function = unsafe extern "C" fn($($argument: usize),*) -> u32;

            static FUNCTION: LazyLock<Option<Function>> = LazyLock::new(|| {
                // SAFETY: the driver's function of this name takes these arguments.
                unsafe { (*LIBRARY)?.get(stringify!($name).as_bytes()).ok().map(|found| *found) }
            });

            unsafe extern "C" fn forward($($argument: usize),*) -> u32 {
                // SAFETY: the caller keeps the contract of the driver's function.
                FUNCTION.map_or(NOT_FOUND, |function| to_cust_code(unsafe { function($($argument),*) }))
            }

            std::arch::global_asm!(
                concat!(".globl ", stringify!($name)),
                concat!(".hidden ", stringify!($name)),
                concat!(".type ", stringify!($name), ", %function"),
                concat!(stringify!($name), ":"),
                jump!(),
                sym forward,
            );
        }
    )*};
}

forward! {
    cuDeviceGetCount(count);
    cuDeviceGet(device, ordinal);
    cuDeviceGetName(name, length, device);
    cuDeviceGetAttribute(value, attribute, device);
}
