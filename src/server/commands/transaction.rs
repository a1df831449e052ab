//! MULTI, EXEC, DISCARD, WATCH and UNWATCH.

use super::rights;
use super::spec::{Handler, Table};
use crate::server::acl::Denial;
use crate::server::args::{Words, is};
use crate::server::failure::{Answer, Cause, Failure};
use crate::server::session::{Queue, Session};
use crate::{Error, Name};

/// Roughly what is kept for each queued word and each watch, beside its bytes.
const WORD_OVERHEAD: usize = 32;
const WATCH_OVERHEAD: usize = 256;

/// A longer transaction is run on a thread of its own.
const MAX_QUICK: usize = 1000;

pub(super) fn multi(session: &mut Session, _: Words<'_>) -> Answer {
    if session.queue.is_some() {
        return Err("ERR MULTI calls can not be nested".into());
    }
    session.queue = Some(Queue::default());
    session.out.ok()
}

pub(super) fn enqueue(session: &mut Session, words: Words<'_>, writes: bool) {
    let limit = session.limits().bytes;
    let Some(queue) = &mut session.queue else { return };
    queue.bytes += words.iter().map(|word| word.len() + WORD_OVERHEAD).sum::<usize>();
    if queue.bytes > limit {
        session.is_closing = true;
        return session.fail(&format!("ERR a transaction may take at most {limit} bytes").into());
    }
    queue.has_writes |= writes;
    queue.requests.push(words.iter().map(|word| word.to_vec()).collect());
    session.out.status("QUEUED");
}

/// Replies to a request that cannot be run. That dooms an open transaction.
pub(super) fn reject(session: &mut Session, words: Words<'_>, failure: Failure) {
    if is(words[0], "EXEC") {
        end(session);
        return session.fail(&aborted(&failure));
    }
    if let Some(queue) = &mut session.queue {
        queue.is_spoilt = true;
    }
    session.fail(&failure);
}

fn aborted(cause: &Failure) -> Failure {
    let cause = cause.text.strip_prefix(b"ERR ").unwrap_or(&cause.text);
    Failure::naming("EXECABORT Transaction discarded because of: {}", &[cause])
}

fn no_longer_allowed(denial: Denial) -> Failure {
    let what = match denial {
        Denial::Command(_) => "execute the command or subcommand",
        Denial::Key => "touch the specified keys",
        Denial::Channel => "access one of the channels used as arguments",
    };
    format!(
        "NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC call. \
         This command is no longer allowed for the following reason: no permission to {what}"
    ).into()
}

pub(super) fn end(session: &mut Session) {
    session.queue = None;
    session.unwatch();
}

/// Whether a command changes what could not be taken back if it had to be run again.
fn is_lasting(request: &[Vec<u8>]) -> bool {
    let name = &request[0];
    ["HELLO", "AUTH", "ACL", "CLIENT", "CONFIG", "SLOWLOG"].iter().any(|other| is(name, other))
        || name.len() > 8 && is(&name[name.len() - 9..], "SUBSCRIBE")
}

/// Begins to fetch what the transaction needs from the bucket, by running its commands on streams and
/// taking them back. Fails with those fetches, if there are any.
fn fetch_first(table: &'static Table, session: &mut Session) -> Answer {
    let (Some(queue), mark, mut cold) = (session.queue.take(), session.out.mark(), Vec::new())
    else {
        return Ok(());
    };
    let taken_back = session.store().clone().transaction(|| {
        for request in &queue.requests {
            let words = Vec::from_iter(request.iter().map(Vec::as_slice));
            if let Ok(command) = table.find(&words)
                && let (Handler::Plain(run), "stream" | "generic") = (&command.run, command.group)
                && rights::check(&session.user, command, &words).is_ok()
            {
                cold.extend(
                    run(session, &words).err().into_iter().flat_map(|failure| failure.cold),
                );
                session.out.truncate(mark);
            }
        }
        Err::<(), _>(Error::WouldBlock)
    });
    session.queue = Some(queue);
    taken_back.or_else(
        |error| if cold.is_empty() { Ok(()) } else { Err(Failure { cold, ..error.into() }) },
    )
}

pub(super) fn exec(table: &'static Table, session: &mut Session, _: Words<'_>) -> Answer {
    let requests = session.queue.as_ref().map_or(&[][..], |queue| &queue.requests);
    if !session.may_block
        && (requests.len() > MAX_QUICK || requests.iter().any(|request| is_lasting(request)))
    {
        return Err(Error::WouldBlock.into());
    } else if session.may_block && session.store().remote().is_some() {
        fetch_first(table, session)?;
    }
    let queue = session.queue.take().ok_or("ERR EXEC without MULTI")?;
    let watches = (std::mem::take(&mut session.watches), session.watch_bytes);
    end(session);
    if queue.is_spoilt {
        return Err("EXECABORT Transaction discarded because of previous errors.".into());
    }
    let (mut done, mut events, published) =
        (Vec::new(), Vec::new(), session.subscriptions.outbox.len());
    session.is_in_exec = true;
    let commit = session.store().clone().try_transaction(|| {
        for watch in watches.0.values() {
            if watch.has_changed()? {
                session.out.null_array();
                return Ok(());
            }
        }
        session.out.array(queue.requests.len());
        for request in &queue.requests {
            let words: Vec<_> = request.iter().map(Vec::as_slice).collect();
            // As in Redis, a command's own error leaves the others standing. A full disk must
            // not, or half of the transaction would be committed.
            let command = table.find(&words)?;
            if let Err(denial) = rights::check(&session.user, command, &words) {
                session.fail(&no_longer_allowed(denial));
                continue;
            }
            let answer = command.execute(session, &words);
            events.extend(
                command
                    .event(words.len())
                    .filter(|_| answer.is_ok())
                    .map(|event| (event, command.name, words)),
            );
            match answer {
                Err(failure) if failure.cause != Cause::Request => return Err(failure),
                answer => done.push((command, answer)),
            }
        }
        Ok(())
    });
    session.is_in_exec = false;
    for (event, command, words) in events.into_iter().filter(|_| commit.is_ok()) {
        session.log(event, command, &words);
    }
    commit.map_err(|mut failure| {
        session.subscriptions.outbox.truncate(published);
        // The store's writer may have just removed a file, so it is run once more.
        if session.store().is_read_only() && !session.may_block {
            failure.cause = Cause::WouldBlock;
        }
        if failure.cause != Cause::WouldBlock {
            return aborted(&failure);
        }
        done.iter().for_each(|(command, answer)| command.uncount(session, answer));
        (session.queue, (session.watches, session.watch_bytes)) = (Some(queue), watches);
        failure
    })
}

pub(super) fn discard(session: &mut Session, _: Words<'_>) -> Answer {
    session.queue.as_ref().ok_or("ERR DISCARD without MULTI")?;
    end(session);
    session.out.ok()
}

pub(super) fn watch(session: &mut Session, words: Words<'_>) -> Answer {
    if session.queue.is_some() {
        return Err("ERR WATCH inside MULTI is not allowed".into());
    }
    for name in &words[1..] {
        if session.watches.contains_key(*name) {
            continue;
        }
        session.watch_bytes += name.len() + WATCH_OVERHEAD;
        if session.watch_bytes > session.limits().bytes {
            session.is_closing = true;
            return Err("ERR too many keys are watched".into());
        }
        let watch = session.stream(name).watch()?;
        session.watches.insert(Name::new(name), watch);
    }
    session.out.ok()
}

pub(super) fn unwatch(session: &mut Session, _: Words<'_>) -> Answer {
    session.unwatch();
    session.out.ok()
}
