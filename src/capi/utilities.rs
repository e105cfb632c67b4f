//! Vectors, clocks, and the JSON stream.

use super::arguments::{self, Text, count, null};
use super::boundary::{guard, guard_release, lock};
use super::heap::Block;
use crate::error::{Error, Result};
use crate::report::http::JsonStream;
use std::ffi::{c_char, c_int};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Mutex;

#[unsafe(no_mangle)]
extern "C" fn darknet_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
extern "C" fn xcalloc_location(
    count: usize,
    size: usize,
    _: Text,
    _: Text,
    _line: c_int,
) -> *mut u8 {
    guard(|| Block::zeroed(count.saturating_mul(size)).map(Block::give))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn top_k(values: *const f32, len: c_int, k: c_int, indices: *mut c_int) {
    guard(|| {
        // SAFETY: the caller's contract.
        let values = unsafe { arguments::slice(values, count(len, "n")?, "the array of values") }?;
        // SAFETY: the caller's contract.
        let indices =
            unsafe { arguments::slice_mut(indices, count(k, "k")?, "the array of indices") }?;
        let mut order: Vec<_> = (0..len).collect();
        order.sort_by(|&a, &b| values[b as usize].total_cmp(&values[a as usize]));
        order.resize(indices.len(), -1);
        indices.copy_from_slice(&order);
        Ok(())
    });
}

/// The addresses of a strided vector's elements. They are not references, as vectors may overlap.
fn strided(start: *mut f32, len: c_int, stride: c_int) -> Result<impl Iterator<Item = *mut f32>> {
    if start.is_null() && len > 0 {
        return Err(null("the vector"));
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
    guard(|| {
        let pairs = strided(x, len, x_stride)?.zip(strided(y, len, y_stride)?);
        // SAFETY: the caller's contract.
        pairs.for_each(|(x, y)| unsafe { *y += a * *x });
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fill_cpu(len: c_int, value: f32, x: *mut f32, stride: c_int) {
    // SAFETY: the caller's contract.
    guard(|| strided(x, len, stride).map(|vector| vector.for_each(|x| unsafe { *x = value })));
}

fn seconds_on(clock: libc::clockid_t) -> f64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is writable.
    unsafe { libc::clock_gettime(clock, &raw mut now) };
    now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
}

#[unsafe(no_mangle)]
extern "C" fn get_time_point() -> f64 {
    seconds_on(libc::CLOCK_MONOTONIC) * 1e6
}

#[unsafe(no_mangle)]
extern "C" fn what_time_is_it_now() -> f64 {
    seconds_on(libc::CLOCK_REALTIME)
}

/// Ports are for this machine alone, unless `DARKNET_BIND` names an address.
pub fn listening_address(port: c_int) -> Result<SocketAddr> {
    let number = u16::try_from(port).map_err(|_| Error::new(format!("{port} is no port")))?;
    let Ok(named) = std::env::var("DARKNET_BIND") else {
        return Ok((Ipv4Addr::LOCALHOST, number).into());
    };
    let address =
        named.parse().map_err(|_| Error::new(format!("DARKNET_BIND={named} is no IP address")))?;
    Ok(SocketAddr::new(address, number))
}

/// Runs `work`, and the threads that it starts, with SIGPIPE blocked. Otherwise a closed output, or
/// a client that hangs up on one of our ports, would end the host and lose its training.
pub fn without_sigpipe<T>(work: impl FnOnce() -> T) -> T {
    struct Restore {
        pipe: libc::sigset_t,
        before: libc::sigset_t,
    }
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the sets are valid, and `sigwait` takes a signal that is already pending.
            unsafe {
                let mut pending = std::mem::zeroed();
                libc::sigpending(&mut pending);
                let has_pipe = |set| libc::sigismember(set, libc::SIGPIPE) == 1;
                if has_pipe(&pending) && !has_pipe(&self.before) {
                    libc::sigwait(&self.pipe, &mut 0);
                }
                libc::pthread_sigmask(libc::SIG_SETMASK, &self.before, std::ptr::null_mut());
            }
        }
    }
    // SAFETY: a zeroed set is valid and empty, and both are writable.
    let _restore = unsafe {
        let [mut pipe, mut before] = std::mem::zeroed::<[libc::sigset_t; 2]>();
        libc::sigaddset(&mut pipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &pipe, &mut before);
        Restore { pipe, before }
    };
    work()
}

static JSON_STREAM: Mutex<Option<JsonStream>> = Mutex::new(None);

/// The stream never waits for a client, so it needs no timeout.
#[unsafe(no_mangle)]
extern "C" fn send_json_custom(record: Text, port: c_int, _timeout: c_int) {
    guard(|| {
        let record = record.text().ok_or_else(|| null("the text"))?;
        let stream = &mut *lock(&JSON_STREAM);
        let stream = match stream {
            Some(open) => open,
            None => stream.insert(without_sigpipe(|| JsonStream::open(listening_address(port)?))?),
        };
        stream.send(&record);
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn delete_json_sender() {
    guard_release(|| *lock(&JSON_STREAM) = None);
}
