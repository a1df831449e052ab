//! Makes a changed file's checksums right again, from FORMAT.md alone.

use std::ops::Range;

/// Where a sound file's checksums are, in the order in which to compute them.
pub struct Seals {
    /// The salt, the number and the stream.
    context: Vec<u8>,
    all: Vec<Seal>,
}

struct Seal {
    covers: Range<usize>,
    at: usize,
    is_placed: bool,
    /// In a shared segment, the stream whose block it is.
    stream: Option<u8>,
}

fn number(bytes: &[u8], at: usize, len: usize) -> usize {
    bytes[at..at + len].iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

impl Seals {
    pub fn of(file: &[u8]) -> Self {
        let mut all = vec![Seal { covers: 0..44, at: 44, is_placed: false, stream: None }];
        let placed =
            |covers: Range<usize>| Seal { at: covers.end, covers, is_placed: true, stream: None };
        let mut at = 48;
        match &file[..8] {
            b"SLOGCKPT" => {
                while at < file.len() - 48 {
                    let end = at + 8 + number(file, at, 8);
                    all.push(placed(at..end));
                    at = end + 4;
                }
                all.push(Seal { covers: at..at + 44, at: at + 44, is_placed: false, stream: None });
            }
            b"SLOGJRNL" => {
                while number(file, at, 4) == number(file, 32, 4) | 1 {
                    let payload = at + 40..at + 40 + number(file, at + 28, 4);
                    all.push(Seal {
                        covers: payload.clone(),
                        at: at + 32,
                        is_placed: false,
                        stream: None,
                    });
                    all.push(placed(at..at + 36));
                    at = payload.end.next_multiple_of(8);
                }
            }
            b"SLOGSHRD" => {
                // These streams' numbers take one byte.
                while at < file.len() {
                    let end = at + 14 + number(file, at + 1, 4);
                    all.push(Seal { stream: Some(file[at]), ..placed(at + 1..end) });
                    at = end + 4;
                }
            }
            _ => {
                // These names are short enough for a length of one byte.
                let mut end = at + 1 + usize::from(file[at]);
                let mut blocks = 0;
                while end + 4 <= file.len() {
                    all.push(placed(at..end));
                    at = end + 4;
                    end = match file.len() - at {
                        0 => break,
                        rest if rest == 28 * blocks + 4 => file.len() - 4,
                        _ => at + 13 + number(file, at, 4),
                    };
                    blocks += 1;
                }
            }
        }
        let seals = Self { context: [&file[32..40], &file[16..32]].concat(), all };
        let mut again = file.to_vec();
        seals.renew(&mut again);
        assert!(again == file, "a sound file's checksums are not as FORMAT.md has them");
        seals
    }

    pub fn renew(&self, file: &mut [u8]) {
        for Seal { covers, at, is_placed, stream } in &self.all {
            let mut crc = crc32fast::Hasher::new();
            if *is_placed {
                let mut context = self.context.clone();
                context[16] = stream.unwrap_or(context[16]);
                crc.update(&context);
                crc.update(&(covers.start as u64).to_le_bytes());
            }
            crc.update(&file[covers.clone()]);
            file[*at..at + 4].copy_from_slice(&crc.finalize().to_le_bytes());
        }
    }
}
