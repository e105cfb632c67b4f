//! What the backends that work in host memory share.

pub mod loss;
mod memory;

pub use memory::{HostMemory, Stores};

use std::time::{Duration, Instant};

/// To be called after each step of a program: it adds the time since the call before to the step's.
pub fn stopwatch(times: &mut [Duration]) -> impl FnMut(usize) {
    let mut start = Instant::now();
    move |step| times[step] += std::mem::replace(&mut start, Instant::now()).elapsed()
}
