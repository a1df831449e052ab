//! Keeps users' text from controlling a terminal, forging a line, or reordering one.

use serde::Serialize;
use std::borrow::Cow;
use std::io::{self, Write};
use streamlog::Name;
use streamlog::server::split_words;

/// Control characters, Unicode's line breaks, and the marks that set the direction of text.
fn is_control(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with escapes such as `\n` and `\u{202e}`.
pub fn line(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        if is_control(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped.into()
}

/// Likewise, but it keeps its line ends.
pub fn lines(text: &str) -> String {
    let escape = |whole: &str| {
        let (text, end) = whole.split_at(whole.trim_end_matches(['\r', '\n']).len());
        [&line(text), end].concat()
    };
    text.split_inclusive('\n').map(escape).collect()
}

/// One line of any bytes.
pub fn name(bytes: &[u8]) -> String {
    line(&Name::new(bytes).to_string()).into_owned()
}

/// ASCII, as redis-cli shows bytes between double quotes.
pub fn bytes(bytes: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        b'\'' => "'".into(),
        0x07 => r"\a".into(),
        0x08 => r"\b".into(),
        _ => byte.escape_ascii().to_string(),
    };
    bytes.iter().map(escape).collect()
}

/// The bytes for which [`bytes`] gives just this text, if it has an escape.
pub fn to_bytes(text: &[u8]) -> Option<Vec<u8>> {
    text.contains(&b'\\').then_some(())?;
    let word = split_words(&[b"\"", text, b"\""].concat())?.pop()?;
    (bytes(&word).as_bytes() == text).then_some(word)
}

/// Writes compact JSON. It means the same as without the added escapes.
pub fn write_json(out: impl Write, value: &(impl Serialize + ?Sized)) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, JsonEscapes))?)
}

struct JsonEscapes;

impl serde_json::ser::Formatter for JsonEscapes {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let mut start = 0;
        // JSON's own escapes cover all below this.
        if text.bytes().fold(0, u8::max) >= 0x7f {
            for (at, c) in text.char_indices().filter(|(_, c)| is_control(*c)) {
                write!(out, "{}\\u{:04x}", &text[start..at], u32::from(c))?;
                start = at + c.len_utf8();
            }
        }
        out.write_all(&text.as_bytes()[start..])
    }
}

/// Standard error for the log, which writes each event with one call.
pub struct Log;

impl Write for Log {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event);
        let escaped = format!("{}\n", line(text.strip_suffix('\n').unwrap_or(&text)));
        io::stderr().write_all(escaped.as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
