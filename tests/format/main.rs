//! What a released format has stored must open whole in every later version.
//!
//! Never change the stored directories or their descriptions. A new format gets a fixture beside them.

#[path = "../common/mod.rs"]
mod common;

mod fixture;
mod format_2;
mod upgrade;

use common::*;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use streamlog::*;

fn here(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format").join(name)
}

fn write(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
}

fn copy(from: &Path, to: &Path) {
    match fs::read_dir(from) {
        Ok(names) => {
            names.flatten().for_each(|name| copy(&name.path(), &to.join(name.file_name())))
        }
        Err(_) => write(to, &fs::read(from).unwrap()),
    }
}

/// All that the store holds, in a form that depends on no `Debug` of its own types but IDs and names.
fn describe(store: &Store) -> Result<String> {
    let mut text = String::new();
    let mut line = |line: &dyn std::fmt::Debug| writeln!(text, "{line:?}").unwrap();
    for stream in store.stream_names()?.iter().map(|name| store.stream(name)) {
        let (info, millis) =
            (stream.info()?, |time: Option<Timestamp>| time.map(Timestamp::as_millis));
        let keys = info.idempotency;
        line(&(
            "stream",
            stream.name(),
            info.len,
            info.last_id,
            info.entries_added,
            info.max_deleted_id,
        ));
        line(&("expiry", millis(info.expires_at)));
        line(&("keys", keys.duration, keys.max_keys, keys.keys, keys.keys_added, keys.duplicates));
        line(&(
            "retention",
            stream.retention()?.map(|r| (r.max_age, r.max_bytes, r.max_len, r.acked)),
        ));
        shown(&all(&stream)?).chunks(100).for_each(|entries| line(&entries));
        for info in stream.groups()? {
            let group = stream.group(&info.name);
            let rule = group.dead_letter()?.map(|rule| (rule.max_deliveries, rule.target));
            line(&("group", &info.name, info.cursor, info.entries_read, rule));
            for c in group.consumers()? {
                line(&("consumer", c.name, c.seen_at.as_millis(), millis(c.active_at)));
            }
            for p in group.pending(PendingFilter::new())? {
                line(&("pending", p.id, p.consumer, p.delivered_at.as_millis(), p.deliveries));
            }
        }
    }
    Ok(text)
}

#[test]
fn a_store_of_format_1_opens_whole_and_goes_on() -> Result<()> {
    let (dir, expected) =
        (tempfile::tempdir().unwrap(), fs::read_to_string(here("format-1.txt")).unwrap());
    copy(&here("format-1"), dir.path());
    assert!(verify(&dir)?.is_intact());
    for _ in 0..2 {
        assert_eq!(describe(&Store::open(&dir)?)?, expected);
    }
    let store = Store::open(&dir)?;
    for stream in ["old", "new"].map(|name| store.stream(name)) {
        assert!(
            stream
                .append_with([("f", "v")], Append::new().idempotent("producer", "key"))?
                .duplicate
        );
        stream.append([("f", "v")])?;
    }
    store.close()?;
    assert!(verify(&dir)?.is_intact());
    Ok(())
}

#[test]
fn the_worked_example_in_format_md_is_the_store_that_it_describes() -> Result<()> {
    let (dir, page) = (tempfile::tempdir().unwrap(), include_str!("../../FORMAT.md"));
    for file in page.split_once("## A worked example").unwrap().1.split("\n### `").skip(1) {
        let (path, listing) = file.split_once('`').unwrap();
        let hex = listing
            .lines()
            .filter_map(|line| line.split_once('#'))
            .flat_map(|(hex, _)| hex.split_whitespace());
        write(
            &dir.path().join(path),
            &Vec::from_iter(hex.map(|byte| u8::from_str_radix(byte, 16).unwrap())),
        );
    }
    assert!(verify(&dir)?.is_intact());
    let stream = Store::open(&dir)?.stream("s");
    assert_eq!(shown(&all(&stream)?), ["5-0 n a", "7-0 n c", "8-0 n d"]);
    assert_eq!(
        (stream.info()?.max_deleted_id, stream.group("g").info()?.cursor),
        (id("5-1"), id("5"))
    );
    Ok(())
}

/// The first release gave such a backup's journal the commit number 0, as if history began there.
/// The stored one has had the zeros at the end of its journal shortened.
#[test]
fn a_backup_of_a_closed_store_is_not_taken_for_an_empty_history() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    copy(&here("format-1-backup"), dir.path());
    assert_eq!(Store::open(&dir)?.stream("orders").len()?, 1);
    let path = dir.path().join("checkpoint");
    let mut bytes = fs::read(&path).unwrap();
    while let Some(at) = bytes.windows(6).position(|window| window == b"orders") {
        bytes[at] ^= 1;
    }
    write(&path, &bytes);
    assert_eq!(verify(&dir)?.losses, [Loss::Streams]);
    Ok(())
}
