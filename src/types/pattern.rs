//! Patterns for names.

use super::name::Name;

/// A pattern as Redis has them, on bytes: `*`, `?`, `[a-z]`, `[^a]` and `\`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern(Name);

impl Pattern {
    /// Any bytes are a pattern.
    pub fn new(text: impl AsRef<[u8]>) -> Self {
        Self(Name::new(text))
    }

    /// The pattern as it was given.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Whether all of `name` matches. At worst, this takes time in proportion to the product of the
    /// lengths.
    pub fn matches(&self, name: impl AsRef<[u8]>) -> bool {
        matches(&self.0, name.as_ref())
    }
}

fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // Redis takes a lone star for everything, but no other pattern's star for the empty name.
    if text.is_empty() {
        return matches!(pattern, [] | [b'*']);
    }
    // What follows the latest star, and the text that it was last tried against.
    let mut retry: Option<(&[u8], &[u8])> = None;
    loop {
        if let [b'*', rest @ ..] = pattern {
            (pattern, retry) = (rest, Some((rest, text)));
            continue;
        }
        let Some((&byte, rest)) = text.split_first() else { return pattern.is_empty() };
        (pattern, text) = match (match_one(pattern, byte), &mut retry) {
            (Some(pattern), _) => (pattern, rest),
            (None, Some((after_star, tried))) => {
                *tried = &tried[1..];
                (*after_star, *tried)
            }
            (None, None) => return false,
        };
    }
}

/// The rest of the pattern, if its first element matches `byte`.
fn match_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (is_match, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (is_in, rest) = match_class(class, byte);
            (!is_in, rest)
        }
        [b'[', class @ ..] => match_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    is_match.then_some(rest)
}

/// A class that is not closed runs to the end of the pattern.
fn match_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_in = false;
    loop {
        let (a, b, rest) = match class {
            [] => return (is_in, class),
            [b']', rest @ ..] => return (is_in, rest),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        is_in |= (a.min(b)..=a.max(b)).contains(&&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_what_they_do_in_redis() {
        let cases = [
            ("*", "", true),
            ("a*b*c", "axbxbc", true),
            ("a*b", "abx", false),
            ("h?llo", "hllo", false),
            ("h[ae]llo", "hallo", true),
            ("h[^e]llo", "hello", false),
            ("[z-a]", "m", true),
            (r"\*", "a", false),
            (r"[\]]\", r"]\", true),
            ("[ab", "b", true),
            (&"a*".repeat(40), &"a".repeat(39), false),
        ];
        for (pattern, text, expected) in cases {
            assert_eq!(matches(pattern.as_bytes(), text.as_bytes()), expected, "{pattern} {text}");
        }
    }
}
