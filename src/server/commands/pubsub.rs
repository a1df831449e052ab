//! SUBSCRIBE, PUBLISH and their kin.

use crate::server::args::Words;
use crate::server::failure::{Answer, Failure};
use crate::server::inbox::Kind;
use crate::server::output::Output;
use crate::server::session::Session;
use crate::server::subscriptions::Publication;
use crate::{Error, Name, Pattern};

/// What the command or subcommand with this name deals in.
pub(super) fn kind_of(name: &[u8]) -> Kind {
    match &name.to_ascii_lowercase()[..] {
        b"psubscribe" | b"punsubscribe" => Kind::Pattern,
        b"ssubscribe" | b"sunsubscribe" | b"spublish" | b"shardchannels" | b"shardnumsub" => {
            Kind::Shard
        }
        _ => Kind::Channel,
    }
}

/// The reply for one name, with how many subscriptions the client has then.
fn confirm(session: &mut Session, command: &[u8], name: Option<&[u8]>) {
    let is_shard = kind_of(command) == Kind::Shard;
    let is_counted = |kind: &Kind| (*kind == Kind::Shard) == is_shard;
    let count: usize = Kind::ALL
        .into_iter()
        .filter(is_counted)
        .map(|kind| session.subscriptions.names(kind).len())
        .sum();
    session
        .out
        .push(3)
        .bulk(command.to_ascii_lowercase())
        .optional(name, Output::bulk)
        .integer(count);
}

/// What the client has published must first reach the subscriptions that it had then.
fn await_outbox(session: &Session) -> Answer {
    match session.may_block || session.subscriptions.outbox.is_empty() {
        true => Ok(()),
        false => Err(Error::WouldBlock.into()),
    }
}

pub(super) fn subscribe(session: &mut Session, words: Words<'_>) -> Answer {
    if !session.shared.options.has_listeners() {
        return Err("ERR only a client of a server can subscribe".into());
    }
    await_outbox(session)?;
    for name in &words[1..] {
        session.subscriptions.add(kind_of(words[0]), name);
        #[cfg(feature = "cluster")]
        if let Some(node) = session.node.as_mut().filter(|_| name.ends_with(b"switch-master")) {
            node.is_sentinel = true;
        }
        if session.subscriptions.bytes > session.limits().bytes {
            session.is_closing = true;
            return Err("ERR too many subscriptions".into());
        }
        confirm(session, words[0], Some(name));
    }
    Ok(())
}

pub(super) fn unsubscribe(session: &mut Session, words: Words<'_>) -> Answer {
    await_outbox(session)?;
    if !session.may_block {
        session.subscriptions.put_inbox(&mut session.out);
    }
    let kind = kind_of(words[0]);
    let all = if words.len() == 1 {
        session.subscriptions.names(kind).clone()
    } else {
        Default::default()
    };
    if words.len() == 1 && all.is_empty() {
        confirm(session, words[0], None);
    }
    for name in words[1..].iter().copied().chain(all.iter().map(|name| &**name)) {
        session.subscriptions.remove(kind, name);
        confirm(session, words[0], Some(name));
    }
    Ok(())
}

pub(super) fn publish(session: &mut Session, words: Words<'_>) -> Answer {
    let (kind, channel) = (kind_of(words[0]), Name::new(words[1]));
    let count: usize = session
        .shared
        .subscribers
        .lock()
        .concerned(kind, &channel)
        .map(|(.., clients)| clients.len())
        .sum();
    session.subscriptions.outbox.extend((count > 0).then(|| Publication {
        kind,
        channel,
        payload: words[2].into(),
    }));
    session.out.integer(count);
    Ok(())
}

pub(super) fn channels(session: &mut Session, words: Words<'_>) -> Answer {
    if words.len() > 3 {
        return Err(Failure::subcommand_syntax(words));
    }
    let (pattern, subscribers) =
        (words.get(2).map(Pattern::new), session.shared.subscribers.lock());
    let names = subscribers
        .names(kind_of(words[1]))
        .filter(|name| pattern.as_ref().is_none_or(|pattern| pattern.matches(name)));
    session.out.list(Vec::from_iter(names), Output::bulk);
    Ok(())
}

pub(super) fn count_subscribers(session: &mut Session, words: Words<'_>) -> Answer {
    let (kind, subscribers) = (kind_of(words[1]), session.shared.subscribers.lock());
    session.out.array(2 * words[2..].len());
    for name in &words[2..] {
        session.out.bulk(name).integer(subscribers.count(kind, name));
    }
    Ok(())
}

pub(super) fn count_patterns(session: &mut Session, _: Words<'_>) -> Answer {
    let count = session.shared.subscribers.lock().names(Kind::Pattern).len();
    session.reply_integer(count)
}
