//! An error's text in a message of fixed size, for another rank.

use crate::error::Error;
use bytemuck::{Pod, Zeroable};

/// Padded with zeros. Longer text is cut short.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Text([u8; 1024]);

impl Text {
    pub fn of(error: &Error) -> Self {
        let mut text = Self::zeroed();
        text.0.iter_mut().zip(error.to_string().bytes()).for_each(|(to, byte)| *to = byte);
        text
    }

    /// The error, as a failure of `rank`.
    pub fn error_of(&self, rank: usize) -> Error {
        let text = String::from_utf8_lossy(&self.0);
        Error::new(format!("on rank {rank}, {}", text.trim_end_matches('\0')))
    }
}
