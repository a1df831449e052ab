//! STREAMLOG: what Redis has no command for.

use crate::server::args::{self, Options, Words};
use crate::server::failure::{Answer, Failure, SYNTAX};
use crate::server::session::{Blocked, Session};
use crate::{DeadLetter, Retention};
use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

fn parse_retention(words: Words<'_>) -> Answer<Retention> {
    const LIMITS: [&str; 3] = ["MAXAGE", "MAXBYTES", "MAXLEN"];
    let (mut options, mut limits, mut rule) = (Options(words), [None; 3], Retention::new());
    while !options.is_empty() {
        if !rule.acked && options.flag("ACKED") {
            rule.acked = true;
            continue;
        }
        let mut named = LIMITS.into_iter().zip(&mut limits).filter(|(_, limit)| limit.is_none());
        let found = named.find_map(|(name, limit)| Some((name, limit, options.value(name)?)));
        let (name, limit, word) = found.ok_or(SYNTAX)?;
        *limit = Some(args::amount(word, name)?);
    }
    let [age, bytes, len] = limits;
    (rule.max_age, rule.max_bytes, rule.max_len) = (age.map(Duration::from_millis), bytes, len);
    Ok(rule)
}

pub(super) fn retention(session: &mut Session, words: Words<'_>) -> Answer {
    let stream = session.stream(words[2]);
    match &words[3..] {
        [] => {
            session.out.optional(stream.retention()?, |out, rule| {
                let age = rule.max_age.map(|age| age.as_millis() as u64);
                let limits =
                    [("maxage", age), ("maxbytes", rule.max_bytes), ("maxlen", rule.max_len)];
                out.map(4);
                for (name, limit) in limits {
                    out.bulk(name).optional(limit, |out, limit| out.integer(limit));
                }
                out.bulk("acked").integer(rule.acked)
            });
            return Ok(());
        }
        [word] if args::is(word, "OFF") => stream.set_retention(None)?,
        options => stream.set_retention(parse_retention(options)?)?,
    }
    session.out.ok()
}

pub(super) fn dead_letter(session: &mut Session, words: Words<'_>) -> Answer {
    let group = session.stream(words[2]).group(words[3]);
    match words[4..] {
        [] => {
            session.out.optional(group.dead_letter()?, |out, rule| {
                out.map(2).bulk("max").integer(rule.max_deliveries).bulk("target").bulk(rule.target)
            });
            return Ok(());
        }
        [word] if args::is(word, "OFF") => group.set_dead_letter(None)?,
        [max, target] => {
            let max = args::positive(max, "ERR max must be a positive integer")?;
            group.set_dead_letter(DeadLetter::new(max as u64, target))?;
        }
        _ => return Err(Failure::subcommand_syntax(words)),
    }
    session.out.ok()
}

pub(super) fn retire(session: &mut Session, words: Words<'_>) -> Answer {
    session.reply_integer(session.stream(words[2]).group(words[3]).consumer(words[4]).retire()?)
}

pub(super) fn skip(session: &mut Session, words: Words<'_>) -> Answer {
    if session.node.is_some() {
        return Err(
            "ERR the cluster's other nodes have those entries; replace the damaged one".into()
        );
    }
    session.reply_integer(session.stream(words[2]).skip_damaged(args::range(words[3], words[4])?)?)
}

/// A name that is one plain step of a path, on any system.
fn backup_name(word: &[u8]) -> Option<&str> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    let is_fine =
        word.len() <= 128 && word.first()?.is_ascii_alphanumeric() && word.iter().all(is_plain);
    str::from_utf8(word).ok().filter(|_| is_fine)
}

pub(super) fn backup(session: &mut Session, words: Words<'_>) -> Answer {
    let folder = session.shared.options.backup_dir.clone();
    let folder = folder.ok_or("ERR backups are off: start the server with --backup-dir")?;
    let name = backup_name(words[2]).ok_or(
        "ERR a backup's name starts with a letter or digit, and has up to 128 of those, '.', '_' and '-'",
    )?;
    let (shared, path) = (Arc::clone(&session.shared), folder.join(name));
    let make = move || {
        // Otherwise one that fails could remove another of the same name.
        let _alone = shared.backups.lock();
        // Even a link that leads nowhere, so that none can lead elsewhere.
        if path.symlink_metadata().is_ok() {
            return Err(
                format!("ERR {} exists already; choose another name", path.display()).into()
            );
        }
        shared.backend.store().backup(&path).map_err(|error| {
            tracing::error!(path = %path.display(), %error, "a backup failed");
            // It holds nothing but this attempt, which would keep the name taken.
            drop(fs::remove_dir_all(&path));
            format!("ERR the backup failed: {error}")
        })?;
        *shared.last_backup.lock() = Some(SystemTime::now());
        tracing::info!(path = %path.display(), "made a backup");
        Ok(())
    };
    session.blocked = Some(Blocked::Work(tokio::task::spawn_blocking(make)));
    Ok(())
}

pub(super) fn wait_remote(session: &mut Session, words: Words<'_>) -> Answer {
    let timeout = Duration::from_millis(args::positive(
        words[2],
        "ERR the timeout must be a positive number of milliseconds",
    )? as u64);
    let (shared, start) = (Arc::clone(&session.shared), Instant::now());
    let wait = async move {
        let (store, _turn) = (
            shared.backend.store(),
            tokio::time::timeout(timeout, shared.remote_waits.acquire()).await,
        );
        let waited = tokio::task::spawn_blocking(move || {
            store.wait_remote(timeout.saturating_sub(start.elapsed()))
        });
        Ok(waited.await.map_err(|error| format!("ERR {error}"))??)
    };
    session.blocked = Some(Blocked::Work(tokio::spawn(wait)));
    Ok(())
}
