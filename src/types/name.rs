//! Names of streams, groups and consumers.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

/// The name of a stream, a group or a consumer: any bytes, cheap to clone.
///
/// It compares with strings, and displays with control characters and invalid UTF-8 escaped.
#[derive(Clone)]
pub struct Name(Bytes);

const INLINE: usize = 22;

/// Most names are short, and then cost neither an allocation nor a cache miss.
#[derive(Clone)]
enum Bytes {
    Inline(u8, [u8; INLINE]),
    Shared(Arc<[u8]>),
}

impl Name {
    /// The longest name, producer ID or idempotency key that can be stored, in bytes.
    pub const MAX_LEN: usize = 64 * 1024;

    /// Copies the bytes of a name.
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        let (bytes, mut inline) = (bytes.as_ref(), [0; INLINE]);
        let Some(start) = inline.get_mut(..bytes.len()) else {
            return Self(Bytes::Shared(bytes.into()));
        };
        start.copy_from_slice(bytes);
        Self(Bytes::Inline(bytes.len() as u8, inline))
    }

    /// The name as it was given.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            Bytes::Inline(len, bytes) => &bytes[..usize::from(*len).min(INLINE)],
            Bytes::Shared(bytes) => bytes,
        }
    }

    /// The name, if it is UTF-8.
    pub fn to_str(&self) -> Option<&str> {
        str::from_utf8(self).ok()
    }
}

impl From<&str> for Name {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<&[u8]> for Name {
    fn from(name: &[u8]) -> Self {
        Self::new(name)
    }
}

impl Deref for Name {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl AsRef<[u8]> for Name {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl PartialEq for Name {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Bytes::Inline(len, bytes), Bytes::Inline(other_len, other)) => {
                (len, bytes) == (other_len, other)
            }
            _ => self.as_bytes() == other.as_bytes(),
        }
    }
}

impl Eq for Name {}

impl Ord for Name {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_bytes().cmp(other)
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_bytes().hash(state);
    }
}

impl PartialEq<str> for Name {
    fn eq(&self, other: &str) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl PartialEq<&str> for Name {
    fn eq(&self, other: &&str) -> bool {
        self == *other
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Escaped(self).to_string())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(self).fmt(f)
    }
}

/// Shows a user's bytes without letting them control a terminal or break a line.
pub(crate) struct Escaped<'a>(pub &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                if c.is_control() {
                    write!(f, "{}", c.escape_default())?;
                } else {
                    f.write_char(c)?;
                }
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

impl fmt::Debug for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn display_escapes_what_is_not_printable() {
        assert_eq!(Name::new(b"caf\xc3\xa9\r\n\xff").to_string(), "café\\r\\n\\xff");
    }
}
