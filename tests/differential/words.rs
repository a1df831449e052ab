//! A command as a list of words, and the IDs and numbers in it.

use crate::resp;
use std::fmt;

pub type Word = Vec<u8>;
pub type Id = (u64, u64);

#[derive(Clone, Default)]
pub struct Command(pub Vec<Word>);

impl Command {
    /// The words of `text`, with each `{}` replaced by the next of `values`.
    pub fn new(text: &str, values: &[&[u8]]) -> Self {
        let mut values = values.iter();
        let fill = |word: &str| match word {
            "{}" => values.next().unwrap().to_vec(),
            word => word.into(),
        };
        Self(text.split_whitespace().map(fill).collect())
    }

    /// Empty past the end.
    pub fn word(&self, at: usize) -> &[u8] {
        self.0.get(at).map_or(&[], |word| word)
    }

    pub fn upper(&self, at: usize) -> String {
        String::from_utf8_lossy(before_zero(self.word(at))).to_ascii_uppercase()
    }

    pub fn name(&self) -> String {
        self.upper(0)
    }

    pub fn places<'a>(&'a self, keyword: &'a str) -> impl Iterator<Item = usize> + 'a {
        (1..self.0.len())
            .filter(|&at| before_zero(&self.0[at]).eq_ignore_ascii_case(keyword.as_bytes()))
    }

    pub fn has(&self, keyword: &str) -> bool {
        self.places(keyword).next().is_some()
    }

    pub fn number(&self, at: usize) -> Option<i64> {
        str::from_utf8(self.word(at)).ok()?.parse().ok()
    }

    /// Whether a number that passes `test` follows `keyword`, wherever that stands.
    pub fn has_number(&self, keyword: &str, test: impl Fn(i64) -> bool) -> bool {
        self.places(keyword).filter_map(|at| self.number(at + 1)).any(test)
    }

    pub fn encode(&self) -> Vec<u8> {
        resp::encode(&self.0)
    }

    /// As it would be typed.
    pub fn inline(&self) -> String {
        let quote = |word: &Word| {
            let text = word.escape_ascii().to_string();
            let is_plain = !word.is_empty() && text.len() == word.len() && !word.contains(&b' ');
            if is_plain { text } else { format!("\"{text}\"") }
        };
        self.0.iter().map(quote).collect::<Vec<_>>().join(" ")
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.inline())
    }
}

/// What Redis reads of a keyword or an ID.
fn before_zero(word: &[u8]) -> &[u8] {
    word.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Accepts at least what Redis does.
pub fn parse_id(word: &[u8]) -> Option<Id> {
    let text = str::from_utf8(before_zero(word)).ok()?;
    let (ms, seq) = text.split_once('-').unwrap_or((text, "0"));
    Some((ms.trim().parse().ok()?, seq.trim().parse().ok()?))
}

pub fn id_text((ms, seq): Id) -> String {
    format!("{ms}-{seq}")
}
