//! Says why text is not JSON, in terms of what tools and people write in its place.

use crate::text::UNMARKED_UTF16;

/// The parser counts lines from the start of one value, which would mislead.
pub fn without_position(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause).to_owned()
}

/// `read` ends with the byte that was refused, and `rest` is some of what follows it.
pub fn likely_cause(read: &[u8], rest: &[u8]) -> Option<String> {
    let (&refused, before) = read.split_last()?;
    let letters = before.iter().rev().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let word = [&read[before.len() - letters..], rest].concat();
    let starts_with =
        |words: &[&'static str]| words.iter().copied().find(|own| word.starts_with(own.as_bytes()));
    if refused == 0 || word.iter().take(4).any(|byte| *byte == 0) {
        return Some(format!("it has a zero byte ({UNMARKED_UTF16})"));
    }
    if let Some(word) = starts_with(&["NaN", "nan", "Infinity", "inf", "undefined"]) {
        return Some(format!("{word} is not JSON (write null, or put it in quotes)"));
    }
    if let Some(word) = starts_with(&["True", "False", "None"]) {
        return Some(format!("{word} is Python, not JSON (write the file with json.dump)"));
    }
    let cause = match refused {
        _ if starts_with(&["'", "“", "”", "‘"]).is_some() => {
            "JSON needs straight double quotes"
        }
        _ if starts_with(&["//", "/*", "#"]).is_some() => "JSON has no comments",
        _ if starts_with(&["\u{a0}"]).is_some() => "a no-break space is not a space to JSON",
        b'`' => "a Markdown fence is not JSON",
        b']' | b'}' if before.trim_ascii_end().ends_with(b",") => "trailing comma",
        _ => return None,
    };
    Some(cause.into())
}
