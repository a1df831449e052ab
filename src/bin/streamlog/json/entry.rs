//! An entry as a line of JSON, and back from any form that tools write.

use super::syntax::without_position;
use crate::escape;
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::ValueEnum;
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

fn parse<'a, T: Deserialize<'a>>(value: &'a RawValue) -> Parsed<T> {
    serde_json::from_str(value.get()).map_err(|error| without_position(&error))
}

/// What to make of a row's text such as `\xff`, which is how `exec --json` writes bytes too.
#[derive(Clone, Copy, ValueEnum)]
pub enum Escapes {
    /// The bytes that they stand for
    Bytes,
    /// Text that is stored as it is
    Text,
}

/// `item` is one JSON object or array.
pub fn read_entry(item: &[u8], escapes: Option<Escapes>) -> Parsed<(NewId, Fields)> {
    if item.starts_with(b"[") {
        return read_row(item, escapes);
    }
    let item = str::from_utf8(item).map_err(|error| {
        format!("byte {} is not UTF-8; save the file as UTF-8", error.valid_up_to() + 1)
    })?;
    let Members(members) = serde_json::from_str(item).map_err(|error| without_position(&error))?;
    if let Some(exported) = as_exported(&members, escapes) {
        return exported;
    }
    let field = |(name, value): (String, &RawValue)| Ok((name.into(), plain(value)?));
    Ok((NewId::Auto, members.into_iter().map(field).collect::<Parsed<_>>()?))
}

/// Whether a plain object is an exported entry with further members, or has rows of entries in a
/// member.
pub fn resembles_export(fields: &[(Vec<u8>, Vec<u8>)]) -> bool {
    let is_id = |text: &[u8]| str::from_utf8(text).ok().and_then(exact_id).is_some();
    let has_rows = |value: &[u8]| {
        value
            .strip_prefix(b"[[\"")
            .and_then(|rest| rest.split(|&byte| byte == b'"').next())
            .is_some_and(is_id)
    };
    let has_id = fields.iter().any(|(name, value)| name == b"id" && is_id(value));
    fields.iter().any(|(name, value)| {
        has_id && name == b"fields" && matches!(value[..], [b'{' | b'[', ..]) || has_rows(value)
    })
}

/// `None` unless it has the shape of an ID.
fn exact_id(id: &str) -> Option<Parsed<NewId>> {
    let is_number = |half: &str| !half.is_empty() && half.bytes().all(|byte| byte.is_ascii_digit());
    id.split_once('-').filter(|(ms, seq)| is_number(ms) && is_number(seq))?;
    Some(id.parse().map(NewId::Exact).map_err(|error| format!("{id} is no ID: {error}")))
}

/// `None` unless the object has an export's shape.
fn as_exported(
    members: &[(String, &RawValue)],
    escapes: Option<Escapes>,
) -> Option<Parsed<(NewId, Fields)>> {
    let member = |name: &str| members.iter().find(|(own, _)| own == name).map(|(_, value)| *value);
    let (id, fields) = member("id").zip(member("fields")).filter(|_| members.len() == 2)?;
    let id = exact_id(&parse::<String>(id).ok()?)?;
    fields.get().starts_with(['{', '[']).then(|| Ok((id?, read_fields(fields, escapes)?)))
}

/// A string of any bytes, since redis-cli writes those as they are.
struct Bytes(Vec<u8>);

impl<'a> Deserialize<'a> for Bytes {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(Self(Vec::new()))
    }
}

impl Visitor<'_> for Bytes {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(bytes.into()))
    }
}

fn read_row(item: &[u8], escapes: Option<Escapes>) -> Parsed<(NewId, Fields)> {
    const SHAPE: &str =
        "an entry that is an array must be a row such as [\"1-0\", [\"name\", \"value\"]]";
    let id = |id: String| exact_id(&id).ok_or(SHAPE)?;
    if let Ok(item) = str::from_utf8(item) {
        let (text, fields): (String, &RawValue) = serde_json::from_str(item).map_err(|_| SHAPE)?;
        fields.get().starts_with(['{', '[']).then_some(()).ok_or(SHAPE)?;
        return Ok((id(text)?, read_fields(fields, escapes)?));
    }
    let (text, words): (String, Vec<Bytes>) = serde_json::from_slice(item).map_err(|_| SHAPE)?;
    Ok((id(text)?, in_pairs(words.into_iter().map(|Bytes(word)| word).collect())?))
}

/// An object, a list of pairs, or a flat list of names and values.
fn read_fields(fields: &RawValue, escapes: Option<Escapes>) -> Parsed<Fields> {
    if fields.get().starts_with('{') {
        let field = |(name, value): (String, &RawValue)| Ok((name.into(), lossless(value)?));
        return parse::<Members<'_>>(fields)?.0.into_iter().map(field).collect();
    }
    let items: Vec<&RawValue> = parse(fields)?;
    if !items.iter().any(|item| item.get().starts_with('[')) {
        let word = |item| unescaped(lossless(item)?, escapes);
        return in_pairs(items.into_iter().map(word).collect::<Parsed<_>>()?);
    }
    let field = |pair: &RawValue| match parse::<(&RawValue, &RawValue)>(pair) {
        Ok((name, value)) => Ok((lossless(name)?, lossless(value)?)),
        Err(_) => Err("each item of \"fields\" must be [name, value]".into()),
    };
    items.into_iter().map(field).collect()
}

fn in_pairs(words: Vec<Vec<u8>>) -> Parsed<Fields> {
    if !words.len().is_multiple_of(2) {
        return Err("a flat list of fields needs a value after each name".into());
    }
    let mut words = words.into_iter();
    Ok(std::iter::from_fn(|| words.next().zip(words.next())).collect())
}

fn unescaped(word: Vec<u8>, escapes: Option<Escapes>) -> Parsed<Vec<u8>> {
    match (escape::to_bytes(&word).filter(|bytes| str::from_utf8(bytes).is_err()), escapes) {
        (None, _) | (_, Some(Escapes::Text)) => Ok(word),
        (Some(bytes), Some(Escapes::Bytes)) => Ok(bytes),
        (Some(_), None) => Err(format!(
            "{:.40} may be text, or bytes as `exec --json` writes them; say which with --escapes text or --escapes bytes",
            String::from_utf8_lossy(&word)
        )),
    }
}

/// A string's text, and anything else as it is spelled. Indentation is no part of that.
fn plain(value: &RawValue) -> Parsed<Vec<u8>> {
    match value.get() {
        text if text.starts_with('"') => serde_json::from_str::<String>(text)
            .map(Vec::from)
            .map_err(|_| "a string has half of a surrogate pair, which is no character".into()),
        text if text.contains(['\r', '\n']) => Ok(compact(text)),
        text => Ok(text.into()),
    }
}

fn compact(json: &str) -> Vec<u8> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let is_kept = |byte: &u8| {
        is_quoted ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        is_quoted || !byte.is_ascii_whitespace()
    };
    json.bytes().filter(is_kept).collect()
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
