//! Text files that grow side by side. None stays open, since there may be thousands.

use crate::error::Result;
use crate::os::Draft;
use std::path::Path;

const BUFFERED_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Sheets {
    sheets: Vec<(Draft, String)>,
    buffered: usize,
}

impl Sheets {
    /// Sheets are numbered from 0 as they are created.
    pub fn create(&mut self, path: &Path) -> Result<()> {
        self.sheets.push((Draft::begin(path)?, String::new()));
        Ok(())
    }

    pub fn append(&mut self, sheet: usize, text: &str) -> Result<()> {
        self.sheets[sheet].1 += text;
        self.buffered += text.len();
        if self.buffered > BUFFERED_BYTES { self.flush() } else { Ok(()) }
    }

    /// Until all are whole, the earlier files of these names stay.
    pub fn publish(mut self) -> Result<()> {
        self.flush()?;
        self.sheets.into_iter().try_for_each(|(draft, _)| draft.publish())
    }

    fn flush(&mut self) -> Result<()> {
        self.buffered = 0;
        let mut filled = self.sheets.iter_mut().filter(|(_, text)| !text.is_empty());
        filled.try_for_each(|(draft, text)| draft.append(std::mem::take(text).as_bytes()))
    }
}
