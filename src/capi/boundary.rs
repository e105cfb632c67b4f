//! Catches errors and panics in exported functions, and reports them to C as a return value and
//! `darknet_last_error`. Also shields the calling program from SIGPIPE and from reordered output.

use super::arguments::CStrPtr;
use crate::error::{Error, Result};
use crate::os::errln;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

thread_local! {
    static LAST_ERROR: RefCell<Option<CString>> = const { RefCell::new(None) };
}

/// Runs the body of an exported function. On failure, returns 0, NULL or a zeroed struct.
pub fn ffi_guard<T: Default>(body: impl FnOnce() -> Result<T>) -> T {
    ffi_guard_or(T::default(), body)
}

/// Like [`ffi_guard`], but returns `failure` if `body` fails or panics.
pub fn ffi_guard_or<T>(failure: T, body: impl FnOnce() -> Result<T>) -> T {
    let outcome = catch_panic(body);
    set_last_error(outcome.as_ref().err());
    outcome.unwrap_or(failure)
}

/// Runs the body of a `free_*` function. Success leaves the last error set, since callers often
/// clean up after a failure before they read the message.
pub fn ffi_guard_free(body: impl FnOnce()) {
    let outcome = catch_panic(|| {
        body();
        Ok(())
    });
    if let Err(error) = outcome {
        set_last_error(Some(&error));
    }
}

pub fn unsupported<T: Default>(function_name: &str) -> T {
    ffi_guard(|| Err(Error::new(format!("{function_name} is unsupported"))))
}

/// Flushes C's `stdout` before the library prints, so that the caller's earlier lines come first.
/// Darknet gets that order by printing through the same stream.
pub fn flush_callers_output() {
    unsafe extern "C" {
        #[cfg_attr(target_os = "macos", link_name = "__stdoutp")]
        static mut stdout: *mut libc::FILE;
    }
    // SAFETY: libc defines the stream, and locks it.
    unsafe { libc::fflush(stdout) };
}

/// Runs `work`, and the threads that it starts, with SIGPIPE blocked. Otherwise a closed output, or
/// a client that disconnects, would kill the calling program and lose its training run.
pub fn without_sigpipe<T>(work: impl FnOnce() -> T) -> T {
    struct RestoreSignalMask {
        sigpipe: libc::sigset_t,
        old_mask: libc::sigset_t,
    }
    impl Drop for RestoreSignalMask {
        fn drop(&mut self) {
            // SAFETY: the sets are valid, and `sigwait` takes a signal that is already pending.
            unsafe {
                let mut pending = std::mem::zeroed();
                libc::sigpending(&mut pending);
                let has_sigpipe = |set| libc::sigismember(set, libc::SIGPIPE) == 1;
                if has_sigpipe(&pending) && !has_sigpipe(&self.old_mask) {
                    libc::sigwait(&self.sigpipe, &mut 0);
                }
                libc::pthread_sigmask(libc::SIG_SETMASK, &self.old_mask, std::ptr::null_mut());
            }
        }
    }
    // SAFETY: a zeroed signal set is valid and empty, and both sets are writable.
    let _restore = unsafe {
        let [mut sigpipe, mut old_mask] = std::mem::zeroed::<[libc::sigset_t; 2]>();
        libc::sigaddset(&mut sigpipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &sigpipe, &mut old_mask);
        RestoreSignalMask { sigpipe, old_mask }
    };
    work()
}

/// Ignores poisoning, so that the data stays usable after a panic has been caught.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(Error::new(format!("internal error: {text}")).remedy("please report it"))
    })
}

fn set_last_error(error: Option<&Error>) {
    let line = error.map(|error| error.to_string().replace(['\0', '\n'], " "));
    if let Some(line) = &line {
        errln!("Error: {line}");
    }
    // The thread-local may be destroyed already, if the call comes from a thread's exit handler.
    _ = LAST_ERROR.try_with(|last| last.replace(line.and_then(|line| CString::new(line).ok())));
}

/// For the library's C++ files alone.
#[unsafe(no_mangle)]
extern "C" fn darknet_fail(cause: CStrPtr) {
    set_last_error(Some(&Error::new(cause.text().unwrap_or_default())));
}

#[cfg(target_os = "linux")]
std::arch::global_asm!(".hidden darknet_fail");

#[unsafe(no_mangle)]
extern "C" fn darknet_last_error() -> *const c_char {
    let text = LAST_ERROR.try_with(|last| last.borrow().as_deref().map(|text| text.as_ptr()));
    text.ok().flatten().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_that_the_next_success_clears() {
        assert_eq!(ffi_guard_or(-1, || panic!("out of {}", "luck")), -1);
        ffi_guard_free(|| ());
        let text = LAST_ERROR.with_borrow(Clone::clone).unwrap();
        assert!(text.to_str().unwrap().contains("internal error: out of luck"));
        assert_eq!(ffi_guard(|| Ok(3)), 3);
        assert!(darknet_last_error().is_null());
    }
}
