//! Reads JSON in UTF-16 as UTF-8. A decoder that replaced what is broken would invent data.

use std::io::{self, BufReader, Bytes, Read};

/// JSON starts with an ASCII character, so a zero beside that is as sure a sign as a mark.
pub fn as_utf8(mut input: impl Read + 'static) -> io::Result<Box<dyn Read>> {
    let mut start = Vec::new();
    input.by_ref().take(2).read_to_end(&mut start)?;
    let order: Option<fn([u8; 2]) -> u16> = match start[..] {
        [0xff, 0xfe] | [1..=0x7f, 0] => Some(u16::from_le_bytes),
        [0xfe, 0xff] | [0, 1..=0x7f] => Some(u16::from_be_bytes),
        _ => None,
    };
    let input = io::Cursor::new(start).chain(input);
    Ok(match order {
        Some(order) => {
            Box::new(Utf16 { bytes: BufReader::new(input).bytes(), order, ready: Vec::new() })
        }
        None => Box::new(input),
    })
}

/// Gives a character at a time.
struct Utf16<R> {
    bytes: Bytes<BufReader<R>>,
    order: fn([u8; 2]) -> u16,
    ready: Vec<u8>,
}

impl<R: Read> Utf16<R> {
    /// Half a unit at the end comes as a lone surrogate.
    fn unit(&mut self) -> io::Result<Option<u16>> {
        let (first, second) = (self.bytes.next().transpose()?, self.bytes.next().transpose()?);
        Ok(first.map(|first| second.map_or(0xdc00, |second| (self.order)([first, second]))))
    }
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.ready.is_empty() {
            let first = self.unit()?;
            let second = if matches!(first, Some(0xd800..0xdc00)) { self.unit()? } else { None };
            for decoded in char::decode_utf16(first.into_iter().chain(second)) {
                match decoded {
                    Ok(c) => self.ready.extend(c.encode_utf8(&mut [0; 4]).bytes()),
                    // No UTF-8 has this byte, so its line is refused.
                    Err(_) => self.ready.push(0xff),
                }
            }
        }
        let len = self.ready.as_slice().read(out)?;
        self.ready.drain(..len);
        Ok(len)
    }
}
