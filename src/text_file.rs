//! Reads the files that operators write.

use encoding_rs_io::DecodeReaderBytesBuilder;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const MAX_LEN: u64 = 16 << 20;

/// Drops a byte-order mark, and turns UTF-16 that has one into UTF-8. All other bytes are left as
/// they are.
pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let read = || {
        let decoded = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(File::open(path)?);
        let mut text = Vec::new();
        match decoded.take(MAX_LEN + 1).read_to_end(&mut text)? as u64 {
            ..=MAX_LEN => Ok(text),
            _ => Err(io::Error::other("it is larger than 16 MiB")),
        }
    };
    read().map_err(|error: io::Error| {
        io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
    })
}
