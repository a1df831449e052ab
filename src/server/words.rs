//! Words as Redis reads them, and redis-cli's quoting, which inline commands use too.

/// Redis reads keywords, symbols and IDs as C strings, which end at a zero.
pub(super) fn before_zero(word: &[u8]) -> &[u8] {
    word.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Splits a line into words as redis-cli does, or returns `None` if its quotes are unbalanced.
///
/// Double quotes allow `\n`, `\r`, `\t`, `\b`, `\a` and `\xHH`, and a backslash before anything
/// else. Single quotes allow only `\'`. A closing quote must end its word.
///
/// ```
/// let words = streamlog::server::split_words(br#"XADD s * note "two\x20words""#).unwrap();
/// assert_eq!(words[4], b"two words");
/// ```
pub fn split_words(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    loop {
        line = &line[line.iter().take_while(|&&byte| is_space(byte)).count()..];
        if line.is_empty() {
            return Some(words);
        }
        let plain = line.iter().take_while(|byte| !b" \t\r\n\"'".contains(byte)).count();
        let mut word = line[..plain].to_vec();
        line = &line[plain..];
        if let [quote @ (b'"' | b'\''), rest @ ..] = line {
            line = read_quoted(*quote, rest, &mut word)?;
            line.first().is_none_or(|&byte| is_space(byte)).then_some(())?;
        }
        words.push(word);
    }
}

/// White space as C has it.
pub(super) fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

/// Returns what follows the closing quote.
fn read_quoted<'a>(quote: u8, mut text: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    loop {
        let (byte, len) = match (quote, text) {
            (b'"', &[b'\\', b'x', high, low, ..]) if digit(high).and(digit(low)).is_some() => {
                (digit(high)? << 4 | digit(low)?, 4)
            }
            (b'"', &[b'\\', escaped, ..]) => {
                let at = b"nrtba".iter().position(|&letter| letter == escaped);
                (at.map_or(escaped, |at| b"\n\r\t\x08\x07"[at]), 2)
            }
            (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
            (_, [byte, rest @ ..]) if *byte == quote => return Some(rest),
            _ => (*text.first()?, 1),
        };
        word.push(byte);
        text = &text[len..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_escapes_are_read_as_redis_reads_them() {
        let words = split_words(br#" a"b c" '' 'it\'s\n' "\x41\xzz\n\"" 	x\y "#).unwrap();
        assert_eq!(words, [&b"ab c"[..], b"", br"it's\n", b"Axzz\n\"", br"x\y"]);
        for bad in [r#""a"#, "'a", r#""a"b"#, r#""a\""#, r#""a\"#] {
            assert_eq!(split_words(bad.as_bytes()), None, "{bad}");
        }
    }
}
