//! Logging in, choosing the protocol, and the small commands of a connection.

use super::{client, info, transaction};
use crate::server::args::{self, Options, Words};
use crate::server::audit;
use crate::server::failure::{Answer, Failure, SYNTAX};
use crate::server::output::Protocol;
use crate::server::session::Session;
use std::time::{SystemTime, UNIX_EPOCH};

const USER: &[u8] = b"default";

fn log_in(session: &mut Session, user: &[u8], given: &[u8]) -> Answer {
    let users = session.shared.roster.users();
    let Some(found) = users.log_in(user, given) else {
        audit::failed_login(&session.client, user);
        return Err("WRONGPASS invalid username-password pair or user is disabled.".into());
    };
    session.become_user(Some(found));
    Ok(())
}

pub(super) fn auth(session: &mut Session, words: Words<'_>) -> Answer {
    match words {
        [_, _] if session.shared.roster.users().default_user().needs_no_password() => {
            return Err(
                "ERR AUTH <password> called without any password configured for the default \
                        user. Are you sure your configuration is correct?"
                    .into(),
            );
        }
        [_, password] => log_in(session, USER, password)?,
        [_, user, password] => log_in(session, user, password)?,
        _ => return Err(SYNTAX.into()),
    }
    session.out.ok()
}

pub(super) fn hello(session: &mut Session, words: Words<'_>) -> Answer {
    let mut options = Options(&words[1..]);
    let version =
        |word| args::integer_or(word, "ERR Protocol version is not an integer or out of range");
    let protocol = match options.next().map(version).transpose()? {
        None => session.out.protocol,
        Some(2) => Protocol::Resp2,
        Some(3) => Protocol::Resp3,
        Some(_) => return Err("NOPROTO unsupported protocol version".into()),
    };
    let (mut login, mut name) = (None, None);
    while !options.is_empty() {
        if let Some(word) = options.value("SETNAME") {
            name = Some(client::label(word, "Client names")?);
        } else {
            let given = options.values("AUTH");
            login = Some(
                given.ok_or_else(|| options.unknown("ERR Syntax error in HELLO option '{}'"))?,
            );
        }
    }
    if let Some([user, password]) = login {
        log_in(session, user, password)?;
    }
    if !session.is_authenticated {
        return Err(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise \
                    the HELLO <proto> AUTH <user> <pass> option can be used to authenticate the \
                    client and select the RESP protocol version at the same time"
                .into(),
        );
    }
    if let Some(name) = name {
        session.client.details.lock().name = name;
    }
    let role = if session.node.as_ref().is_none_or(|node| node.is_leading()) {
        "master"
    } else {
        "replica"
    };
    let out = &mut session.out;
    out.protocol = protocol;
    out.map(7).bulk("server").bulk("redis").bulk("version").bulk(info::REDIS_VERSION);
    out.bulk("proto").integer(protocol as u8).bulk("id").integer(session.client.id.0);
    out.bulk("mode").bulk("standalone").bulk("role").bulk(role).bulk("modules").array(0);
    Ok(())
}

/// ECHO too, which is PING with a message.
pub(super) fn ping(session: &mut Session, words: Words<'_>) -> Answer {
    match words {
        [_] | [_, _] if session.can_only_subscribe() => {
            session.out.array(2).bulk("pong").bulk(words.get(1).copied().unwrap_or_default())
        }
        [_] => session.out.status("PONG"),
        [_, message] => session.out.bulk(message),
        _ => return Err(Failure::arity("ping")),
    };
    Ok(())
}

pub(super) fn quit(session: &mut Session, _: Words<'_>) -> Answer {
    session.is_closing = true;
    session.out.ok()
}

pub(super) fn reset(session: &mut Session, _: Words<'_>) -> Answer {
    transaction::end(session);
    session.subscriptions.clear();
    #[cfg(feature = "cluster")]
    session.node.iter_mut().for_each(|node| node.reads_stale = false);
    session.client.details.lock().name.clear();
    session.become_user(None);
    session.out.protocol = Protocol::Resp2;
    session.out.status("RESET");
    Ok(())
}

pub(super) fn select(session: &mut Session, words: Words<'_>) -> Answer {
    match i32::try_from(args::integer(words[1])?) {
        Ok(0) => session.out.ok(),
        Ok(_) => Err("ERR DB index is out of range".into()),
        Err(_) => {
            Err("ERR value is out of range, value must between -2147483648 and 2147483647".into())
        }
    }
}

pub(super) fn time(session: &mut Session, _: Words<'_>) -> Answer {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    session.out.array(2).bulk(now.as_secs().to_string()).bulk(now.subsec_micros().to_string());
    Ok(())
}
