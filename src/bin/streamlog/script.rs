//! The lines of a text file, however it was saved.

use crate::text::{self, MARK, Text};
use std::io::{self, BufRead, Read};

const MAX_LINE: usize = 1 << 30;

/// A line ends at LF, CRLF or CR, and has no byte-order mark at its start.
pub struct Lines<R> {
    input: Text<R>,
    /// Whether an LF that comes next belongs to the line before.
    after_cr: bool,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R) -> Self {
        Self { input: text::decode(input), after_cr: false }
    }

    fn read_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        if std::mem::take(&mut self.after_cr) && self.input.fill_buf()?.starts_with(b"\n") {
            self.input.consume(1);
        }
        let mut line = Vec::new();
        loop {
            let bytes = self.input.fill_buf()?;
            let len = bytes.iter().take_while(|byte| !matches!(byte, b'\r' | b'\n')).count();
            let (is_at_end, ending) = (bytes.is_empty(), bytes.get(len).copied());
            if line.len() + len > MAX_LINE {
                return Err(io::Error::other("a line is longer than 1 GiB"));
            }
            line.extend_from_slice(&bytes[..len]);
            self.input.consume(len + usize::from(ending.is_some()));
            if ending.is_some() || is_at_end {
                self.after_cr = ending == Some(b'\r');
                let marks = line.chunks(MARK.len()).take_while(|some| *some == MARK).count();
                line.drain(..marks * MARK.len());
                return Ok(Some(line).filter(|line| !is_at_end || !line.is_empty()));
            }
        }
    }
}

impl<R: Read> Iterator for Lines<R> {
    type Item = io::Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read_line().transpose()
    }
}
