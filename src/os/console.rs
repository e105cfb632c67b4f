//! Printing that survives a closed pipe or terminal.

mod notebook;

pub use notebook::outlive_stop_button;

use crossbeam::atomic::AtomicCell;
use std::ffi::{CString, c_char, c_int};
use std::fmt;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

/// The argument of `darknet_set_log_callback`; see `darknet.h`.
pub type LogCallback = extern "C" fn(kind: c_int, text: *const c_char) -> c_int;

/// `DARKNET_LOG_WARNING` in `darknet.h`. The other kinds are the values of [`Stream`].
pub const LOG_WARNING: c_int = 3;

static LOG_CALLBACK: AtomicCell<Option<LogCallback>> = AtomicCell::new(None);

pub fn set_log_callback(callback: Option<LogCallback>) {
    LOG_CALLBACK.store(callback);
}

/// Returns whether the application's log callback handled the text.
fn send_to_callback(kind: c_int, text: &str) -> bool {
    LOG_CALLBACK.load().is_some_and(|callback| {
        let text = CString::new(text.replace('\0', " ")).unwrap_or_default();
        callback(kind, text.as_ptr()) != 0
    })
}

/// Returns whether the application's log callback handled the warning.
pub fn send_warning_to_callback(text: &str) -> bool {
    send_to_callback(LOG_WARNING, text)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Out = 1,
    Err = 2,
}

impl Stream {
    /// False in a notebook, which provides a terminal that cannot redraw lines.
    pub fn is_terminal(self) -> bool {
        let is_terminal = match self {
            Self::Out => io::stdout().is_terminal(),
            Self::Err => io::stderr().is_terminal(),
        };
        is_terminal && !notebook::is_in_notebook()
    }

    /// Prints without buffering. Text that cannot be delivered is dropped.
    pub fn print(self, text: fmt::Arguments<'_>) {
        // Format first and write once, so that lines of different threads do not mix.
        let text = text.to_string();
        if send_to_callback(self as c_int, &text) {
            return;
        }
        let sent = match self {
            Self::Out => send(io::stdout().as_fd(), text.as_bytes()),
            Self::Err => send(io::stderr().as_fd(), text.as_bytes()),
        };
        // Stop if the reader has gone, but not if the log's disk is full.
        if let Some(libc::EPIPE | libc::EIO) = sent.err().and_then(|cause| cause.raw_os_error()) {
            super::stop::note_closed_output();
        }
    }
}

/// Writes without std's lock on the stream, which a forked child could inherit locked.
fn send(to: BorrowedFd<'_>, text: &[u8]) -> io::Result<()> {
    // SAFETY: the descriptor is open, and is not closed here.
    let mut file = ManuallyDrop::new(unsafe { File::from_raw_fd(to.as_raw_fd()) });
    // A writable pipe accepts `PIPE_BUF` bytes without blocking.
    text.chunks(libc::PIPE_BUF).try_for_each(|chunk| {
        if super::stop::wait_until_writable(to) { file.write_all(chunk) } else { Ok(()) }
    })
}

/// Whether a window could be opened.
pub fn has_display() -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if cfg!(target_os = "macos") {
        !is_set("SSH_CONNECTION")
    } else {
        is_set("DISPLAY") || is_set("WAYLAND_DISPLAY")
    }
}

macro_rules! out {
    ($($text:tt)+) => { $crate::os::Stream::Out.print(format_args!($($text)+)) };
}

macro_rules! err {
    ($($text:tt)+) => { $crate::os::Stream::Err.print(format_args!($($text)+)) };
}

macro_rules! outln {
    () => { $crate::os::out!("\n") };
    ($($text:tt)+) => { $crate::os::out!("{}\n", format_args!($($text)+)) };
}

macro_rules! errln {
    () => { $crate::os::err!("\n") };
    ($($text:tt)+) => { $crate::os::err!("{}\n", format_args!($($text)+)) };
}

pub(crate) use {err, errln, out, outln};
