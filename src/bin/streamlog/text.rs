//! How a user's file becomes text, for every command that reads one.

use crate::terminal::warn;
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use std::io::{BufReader, Read};

/// The byte-order mark. Files that were joined have one at the start of each.
pub const MARK: &[u8] = "\u{feff}".as_bytes();

/// What a zero byte most likely means.
pub const UNMARKED_UTF16: &str =
    "save it as UTF-8, since UTF-16 needs a byte-order mark and cannot be joined to UTF-8";

pub type Text<R> = BufReader<DecodeReaderBytes<R, Vec<u8>>>;

/// Drops a byte-order mark, and turns UTF-16 that has one into UTF-8, with U+FFFD for what is
/// broken in it. All other bytes are left as they are.
pub fn decode<R: Read>(input: R) -> Text<R> {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    BufReader::with_capacity(1 << 20, decoded)
}

/// Warns once of bytes that may be meant, or may be text in another encoding.
#[derive(Default)]
pub struct NotUtf8 {
    has_warned: bool,
}

impl NotUtf8 {
    pub fn note(&mut self, line: u64) {
        if !std::mem::replace(&mut self.has_warned, true) {
            warn(format_args!(
                "line {line} is not UTF-8; its bytes, and any later such, are taken as they are"
            ));
        }
    }
}
