//! An entry as a line of JSON, and back.

use crate::escape;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use std::collections::HashSet;
use std::fmt;
use std::io::{self, Write};
use streamlog::{Entry, NewId};

type Fields = Vec<(Vec<u8>, Vec<u8>)>;
type Parsed<T> = Result<T, String>;

pub fn write_entry(out: &mut impl Write, entry: &Entry) -> io::Result<()> {
    let mut names = HashSet::new();
    let is_object =
        entry.fields().all(|(name, _)| str::from_utf8(name).is_ok() && names.insert(name));
    let [open, before, between, after, close] =
        if is_object { ["{", "", ": ", "", "}"] } else { ["[", "[", ", ", "]", "]"] };
    write!(out, r#"{{"id": "{}", "fields": {open}"#, entry.id())?;
    for (at, (name, value)) in entry.fields().enumerate() {
        write!(out, "{}{before}", if at == 0 { "" } else { ", " })?;
        write_bytes(out, name)?;
        out.write_all(between.as_bytes())?;
        write_bytes(out, value)?;
        out.write_all(after.as_bytes())?;
    }
    writeln!(out, "{close}}}")
}

fn write_bytes(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    match str::from_utf8(bytes) {
        Ok(text) => escape::write_json(out, text),
        Err(_) => write!(out, r#"{{"base64": "{}"}}"#, BASE64_STANDARD.encode(bytes)),
    }
}

/// An object's members in their order, repeated names included, with each value as it is spelled.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// The parser's own line is always 1, which would mislead.
fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause).to_owned()
}

fn parse<'a, T: Deserialize<'a>>(value: &'a RawValue) -> Parsed<T> {
    serde_json::from_str(value.get()).map_err(|error| cause(&error))
}

pub fn read_entry(line: &[u8]) -> Parsed<(NewId, Fields)> {
    let line = str::from_utf8(line)
        .map_err(|error| format!("byte {} is not UTF-8", error.valid_up_to() + 1))?;
    if line.contains('\0') {
        return Err(format!("it has a zero byte; {}", crate::text::UNMARKED_UTF16));
    }
    let Members(members) = serde_json::from_str(line).map_err(|error| match line.trim_start() {
        rest if rest.starts_with('{') => format!("{} at column {}", cause(&error), error.column()),
        _ => "it is not a JSON object; each line must hold one, whole".into(),
    })?;
    if let Some(exported) = as_exported(&members) {
        return exported;
    }
    let field = |(name, value): (String, &RawValue)| Ok((name.into(), plain(value)?));
    Ok((NewId::Auto, members.into_iter().map(field).collect::<Parsed<_>>()?))
}

/// `None` unless the object has an export's shape.
fn as_exported(members: &[(String, &RawValue)]) -> Option<Parsed<(NewId, Fields)>> {
    let member = |name: &str| members.iter().find(|(own, _)| own == name).map(|(_, value)| *value);
    let (id, fields) = member("id").zip(member("fields")).filter(|_| members.len() == 2)?;
    let id: String = parse(id).ok()?;
    let is_number = |half: &str| !half.is_empty() && half.bytes().all(|byte| byte.is_ascii_digit());
    id.split_once('-').filter(|(ms, seq)| is_number(ms) && is_number(seq))?;
    let fields: Parsed<Fields> = if fields.get().starts_with('{') {
        let field = |(name, value): (String, &RawValue)| Ok((name.into(), lossless(value)?));
        parse(fields).and_then(|Members(fields)| fields.into_iter().map(field).collect())
    } else {
        let items: Vec<&RawValue> = parse(fields).ok()?;
        items.iter().find(|item| item.get().starts_with('['))?;
        let field = |pair: &RawValue| match parse::<(&RawValue, &RawValue)>(pair) {
            Ok((name, value)) => Ok((lossless(name)?, lossless(value)?)),
            Err(_) => Err("each item of \"fields\" must be [name, value]".into()),
        };
        items.into_iter().map(field).collect()
    };
    let id = id.parse().map(NewId::Exact).map_err(|error| format!("{id} is no ID: {error}"));
    Some(id.and_then(|id| Ok((id, fields?))))
}

/// A string's text, and anything else as it is spelled.
fn plain(value: &RawValue) -> Parsed<Vec<u8>> {
    if value.get().starts_with('"') {
        parse::<String>(value).map(Vec::from)
    } else {
        Ok(value.get().into())
    }
}

fn lossless(value: &RawValue) -> Parsed<Vec<u8>> {
    let members = value.get().starts_with('{').then(|| parse::<Members<'_>>(value)).transpose()?;
    match members.as_ref().map(|members| &members.0[..]) {
        Some([(name, encoded)]) if name == "base64" => BASE64_STANDARD
            .decode(parse::<String>(encoded)?)
            .map_err(|error| format!("bad base64: {error}")),
        _ => plain(value),
    }
}
