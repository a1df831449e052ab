//! Finds a server's streams, and what else it has that an import passes over.

use crate::opening::Result;
use crate::remote::connection::Connection;
use crate::remote::reply::Reply;
use redis::{Cmd, cmd};
use streamlog::Name;

const PAGE: usize = 1000;
/// How many pages of another database are searched for a stream.
const SEARCHED_PAGES: usize = 100;
/// How many databases are tried, for a user who may not run INFO.
const DATABASES: i64 = 256;

pub enum Kind {
    /// Or a key whose type the user may not ask. The server's memory for it, if it tells.
    Stream {
        bytes: Option<u64>,
    },
    Other(String),
    Forbidden,
}

fn scan(cursor: u64, pattern: &[u8]) -> Cmd {
    cmd("SCAN").arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(PAGE).take()
}

fn parse_page(page: Reply) -> Result<Page<Name>> {
    let [next, keys] = page.items()?;
    Ok((Some(next.text()?.parse()?).filter(|next| *next != 0), keys.each(Reply::name)?))
}

/// The cursor that continues a list, and some of its keys.
type Page<T> = (Option<u64>, Vec<T>);

pub fn page(
    connection: &mut Connection,
    cursor: u64,
    pattern: &[u8],
) -> Result<Page<(Name, Kind)>> {
    let page = connection.ask(&scan(cursor, pattern))?;
    // A user who may not list keys can still name one.
    let is_named =
        page.is_error(&["NOPERM"]) && !pattern.iter().any(|byte| b"*?[\\".contains(byte));
    let (next, keys) = if is_named { (None, vec![Name::new(pattern)]) } else { parse_page(page)? };
    let types = connection.ask_all(keys.iter().map(|key| cmd("TYPE").arg(&key[..]).take()))?;
    let mut found = Vec::new();
    for (key, kind) in keys.into_iter().zip(types) {
        let kind = match kind {
            Reply::Bytes(kind) if kind == b"none" => continue,
            Reply::Bytes(kind) if kind != b"stream" => Kind::Other(Name::new(kind).to_string()),
            _ if kind.is_error(&["NOPERM"]) && !kind.is_error(&["to run"]) => Kind::Forbidden,
            // Any other error comes again when the stream is read, and is reported there.
            _ => Kind::Stream { bytes: None },
        };
        found.push((key, kind));
    }
    let streams =
        Vec::from_iter(found.iter_mut().filter(|(_, kind)| matches!(kind, Kind::Stream { .. })));
    let usage = |key: &[u8]| cmd("MEMORY").arg("USAGE").arg(key).arg("SAMPLES").arg(0).take();
    let sizes = connection.ask_all(streams.iter().map(|(key, _)| usage(key)))?;
    for ((_, kind), size) in streams.into_iter().zip(sizes) {
        *kind = Kind::Stream { bytes: size.count().ok() };
    }
    Ok((next, found))
}

/// `None` if the user may neither run INFO nor select a database.
fn databases_with_keys(connection: &mut Connection) -> Result<Option<Vec<i64>>> {
    if let Ok(info) = connection.ask(cmd("INFO").arg("keyspace"))?.text() {
        let number = |line: &str| line.strip_prefix("db")?.split_once(':')?.0.parse().ok();
        return Ok(Some(info.lines().filter_map(number).collect()));
    }
    let commands = (0..DATABASES).flat_map(|db| [cmd("SELECT").arg(db).take(), cmd("DBSIZE")]);
    let replies = connection.ask_all(commands)?;
    let has_keys = |(db, [selected, size]): (i64, &[Reply; 2])| {
        (!matches!(selected, Reply::Error(_)) && !matches!(size, Reply::Integer(0))).then_some(db)
    };
    let found = (0..).zip(replies.as_chunks().0).filter_map(has_keys).collect();
    Ok((!replies[0].is_error(&["NOPERM"])).then_some(found))
}

/// The databases beside `own` that have streams which match, each with whether that is certain.
/// `None` if the user may not look. It leaves any of them selected.
pub fn other_databases(
    connection: &mut Connection,
    own: i64,
    pattern: &[u8],
) -> Result<Option<Vec<(i64, bool)>>> {
    let Some(databases) = databases_with_keys(connection)? else { return Ok(None) };
    let mut has_stream = |db: i64| -> Result<bool> {
        connection.ask(cmd("SELECT").arg(db))?.checked()?;
        let mut cursor = 0;
        for _ in 0..SEARCHED_PAGES {
            match parse_page(connection.ask(scan(cursor, pattern).arg("TYPE").arg("stream"))?)? {
                (Some(next), keys) if keys.is_empty() => cursor = next,
                (_, keys) => return Ok(!keys.is_empty()),
            }
        }
        Err("it has too many keys to search".into())
    };
    let found = databases.into_iter().filter(|db| *db != own).map(|db| (db, has_stream(db).ok()));
    Ok(Some(
        found.filter(|(_, has)| *has != Some(false)).map(|(db, has)| (db, has.is_some())).collect(),
    ))
}
