//! Printing that survives a closed pipe or terminal.

use std::fmt;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Out,
    Err,
}

impl Stream {
    pub fn is_terminal(self) -> bool {
        match self {
            Self::Out => io::stdout().is_terminal(),
            Self::Err => io::stderr().is_terminal(),
        }
    }

    /// Unbuffered. Text that cannot be delivered is dropped.
    pub fn print(self, text: fmt::Arguments<'_>) {
        // In one piece, so that lines of different threads and streams do not mix.
        let text = text.to_string();
        let sent = match self {
            Self::Out => send(io::stdout().as_fd(), text.as_bytes()),
            Self::Err => send(io::stderr().as_fd(), text.as_bytes()),
        };
        // A log on a full disk is no reason to stop; a reader that has gone is.
        if let Some(libc::EPIPE | libc::EIO) = sent.err().and_then(|cause| cause.raw_os_error()) {
            super::stop::note_closed_output();
        }
    }
}

/// Without the standard library's lock, which the child of a fork could inherit in its locked state.
fn send(to: BorrowedFd<'_>, text: &[u8]) -> io::Result<()> {
    // SAFETY: the descriptor is open, and is not closed here.
    let mut file = ManuallyDrop::new(unsafe { File::from_raw_fd(to.as_raw_fd()) });
    // A pipe that has any room takes this much without waiting.
    text.chunks(libc::PIPE_BUF).try_for_each(|chunk| {
        if super::stop::wait_for_room(to) { file.write_all(chunk) } else { Ok(()) }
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
