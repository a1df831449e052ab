//! Splits a client's bytes into requests. Memory follows the bytes that arrive, never a length
//! that they declare.

use super::args::parse_integer;
use super::words::split_words;
use std::ops::Range;

const MAX_ARGUMENTS: usize = 1 << 20;
const MAX_INLINE: usize = 64 << 10;
/// Longer than any valid `*count` or `$length` line.
const MAX_COUNT_LINE: usize = 32;
const READ_SIZE: usize = 16 << 10;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub bytes: usize,
    arguments: usize,
    /// The word that an error uses for a length beyond these limits.
    adjective: &'static str,
}

impl Limits {
    pub const BEFORE_AUTH: Self =
        Self { bytes: 16 << 10, arguments: 10, adjective: "unauthenticated" };

    pub fn new(bytes: usize) -> Self {
        Self { bytes, arguments: MAX_ARGUMENTS, adjective: "invalid" }
    }
}

/// What is wrong with a request. Nothing after it can be trusted.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Malformed(pub Vec<u8>);

impl From<&str> for Malformed {
    fn from(why: &str) -> Self {
        Self(why.into())
    }
}

#[derive(Default)]
pub(super) struct Requests {
    buffer: Vec<u8>,
    /// Where the current request starts in `buffer`.
    start: usize,
    /// How much of it has been parsed, so that a large one is not parsed again as it arrives.
    parsed: usize,
    /// How many arguments it declares.
    expected: Option<usize>,
    /// Its arguments so far, from its start.
    arguments: Vec<Range<usize>>,
    inline: Vec<Vec<u8>>,
}

impl Requests {
    /// The bytes that have arrived and are not yet handled.
    pub fn unhandled(&self) -> usize {
        self.buffer.len() - self.start
    }

    /// The buffer for new bytes to be appended to, with room for some.
    pub fn buffer_mut(&mut self) -> &mut Vec<u8> {
        if self.start >= self.unhandled() {
            self.buffer.drain(..self.start);
            self.start = 0;
            self.buffer.shrink_to((4 * READ_SIZE).max(2 * self.buffer.len()));
        }
        self.buffer.reserve(READ_SIZE);
        &mut self.buffer
    }

    /// The next whole request, which has at least one word.
    pub fn next(&mut self, limits: Limits) -> Result<Option<Vec<&[u8]>>, Malformed> {
        loop {
            let is_array = self.buffer.get(self.start) == Some(&b'*');
            let is_whole =
                if is_array { self.parse_array(limits)? } else { self.parse_inline(limits)? };
            if !is_whole {
                return Ok(None);
            }
            let start = self.start;
            self.start += std::mem::take(&mut self.parsed);
            if is_array && self.expected.take() > Some(0) {
                let request = &self.buffer[start..];
                let words = self.arguments.drain(..).map(|span| &request[span]).collect();
                self.arguments.shrink_to(1024);
                return Ok(Some(words));
            }
            if !is_array && !self.inline.is_empty() {
                return Ok(Some(self.inline.iter().map(Vec::as_slice).collect()));
            }
        }
    }

    fn parse_inline(&mut self, limits: Limits) -> Result<bool, Malformed> {
        let request = &self.buffer[self.start..];
        let end = request[self.parsed..].iter().position(|&byte| byte == b'\n');
        self.parsed = end.map_or(request.len(), |end| self.parsed + end + 1);
        if self.parsed > limits.bytes.min(MAX_INLINE) {
            return Err("too big inline request".into());
        }
        if end.is_some() {
            self.inline =
                split_words(&request[..self.parsed]).ok_or("unbalanced quotes in request")?;
        }
        Ok(end.is_some())
    }

    fn parse_array(&mut self, limits: Limits) -> Result<bool, Malformed> {
        let request = &self.buffer[self.start..];
        let too_large =
            |what: &str| Malformed(format!("{} {what} length", limits.adjective).into());
        let expected = match self.expected {
            Some(expected) => expected,
            None => {
                let Some((count, len)) = count_line(request, "invalid multibulk length")? else {
                    return Ok(false);
                };
                // Redis takes a negative count for an empty request.
                let count = usize::try_from(count.max(0)).ok().filter(|&n| n <= limits.arguments);
                self.parsed = len;
                *self.expected.insert(count.ok_or_else(|| too_large("multibulk"))?)
            }
        };
        while self.arguments.len() < expected {
            let rest = &request[self.parsed..];
            if let Some(&other) = rest.first().filter(|&&byte| byte != b'$') {
                return Err(Malformed([b"expected '$', got '", &[other][..], b"'"].concat()));
            }
            let Some((len, header)) = count_line(rest, "invalid bulk length")? else {
                return Ok(false);
            };
            let start = self.parsed + header;
            let end =
                usize::try_from(len).map_err(|_| "invalid bulk length")?.saturating_add(start);
            if end.saturating_add(2) > limits.bytes {
                return Err(too_large("bulk"));
            }
            match request.get(end..end + 2) {
                None => return Ok(false),
                // A wrong length would otherwise store data that the client never meant.
                Some(ending) if ending != b"\r\n" => return Err("invalid bulk length".into()),
                Some(_) => self.arguments.push(start..end),
            }
            self.parsed = end + 2;
        }
        Ok(true)
    }
}

/// The number in a line such as `$5\r\n`, and the line's length. `None` if it is not all there.
#[inline(always)]
fn count_line(bytes: &[u8], invalid: &str) -> Result<Option<(i64, usize)>, Malformed> {
    let digit = |byte: u8| i64::from(byte - b'0');
    // Nearly all numbers are short.
    match *bytes {
        [_, ones @ b'0'..=b'9', b'\r', b'\n', ..] => Ok(Some((digit(ones), 4))),
        [_, tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
            Ok(Some((digit(tens) * 10 + digit(ones), 5)))
        }
        _ => any_count_line(bytes, invalid),
    }
}

fn any_count_line(bytes: &[u8], invalid: &str) -> Result<Option<(i64, usize)>, Malformed> {
    let Some(end) = bytes.iter().take(MAX_COUNT_LINE).position(|&byte| byte == b'\n') else {
        return if bytes.len() < MAX_COUNT_LINE { Ok(None) } else { Err(invalid.into()) };
    };
    let number = bytes.get(1..end).and_then(|line| parse_integer(line.strip_suffix(b"\r")?));
    Ok(Some((number.ok_or(invalid)?, end + 1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(bytes: &[u8], step: usize, limits: Limits) -> Result<Vec<String>, String> {
        let (mut requests, mut found) = (Requests::default(), Vec::new());
        for chunk in bytes.chunks(step) {
            requests.buffer_mut().extend_from_slice(chunk);
            let text = |why: Malformed| String::from_utf8(why.0).unwrap();
            while let Some(words) = requests.next(limits).map_err(text)? {
                found.push(String::from_utf8(words.join(&b'|')).unwrap());
            }
        }
        Ok(found)
    }

    #[test]
    fn requests_parse_alike_however_they_are_split() {
        let bytes = b"*2\r\n$4\r\nECHO\r\n$4\r\na\r\nb\r\n*0\r\n*-1\r\n\r\nECHO 'x y'\n*1\r\n$0\r\n\r\n*1\r\n$1";
        for step in 1..=bytes.len() {
            assert_eq!(
                parse(bytes, step, Limits::new(1024)).unwrap(),
                ["ECHO|a\r\nb", "ECHO|x y", ""]
            );
        }
    }

    #[test]
    fn a_bad_or_oversized_request_is_refused_without_waiting_for_the_rest() {
        let (open, guarded) = (Limits::new(1 << 20), Limits::BEFORE_AUTH);
        let cases = [
            ("*x\r\n", open, "invalid multibulk length"),
            ("*1048577\r\n", open, "invalid multibulk length"),
            (&format!("*{}", "1".repeat(40)), open, "invalid multibulk length"),
            ("*1\r\nx", open, "expected '$', got 'x'"),
            ("*1\r\n$-1\r\n", open, "invalid bulk length"),
            ("*1\r\n$1048576\r\n", open, "invalid bulk length"),
            ("*1\r\n$1\r\nabc", open, "invalid bulk length"),
            ("ECHO \"a\r\n", open, "unbalanced quotes in request"),
            (&"a".repeat(MAX_INLINE + 1), open, "too big inline request"),
            ("*11\r\n", guarded, "unauthenticated multibulk length"),
            ("*1\r\n$16384\r\n", guarded, "unauthenticated bulk length"),
        ];
        for (bytes, limits, why) in cases {
            assert_eq!(parse(bytes.as_bytes(), 7, limits).unwrap_err(), why);
        }
    }

    #[test]
    fn a_declared_length_reserves_nothing() {
        let mut requests = Requests::default();
        requests.buffer_mut().extend_from_slice(b"*1000000\r\n$100000000\r\n");
        assert_eq!(requests.next(Limits::new(1 << 30)), Ok(None));
        assert!(
            requests.buffer_mut().capacity() <= 4 * READ_SIZE && requests.arguments.capacity() == 0
        );
    }
}
