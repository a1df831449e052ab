//! SLOWLOG.

use crate::server::args::{self, Words};
use crate::server::failure::{Answer, Failure};
use crate::server::output::Output;
use crate::server::session::Session;

pub(super) fn get(session: &mut Session, words: Words<'_>) -> Answer {
    let count = match words[2..] {
        [] => 10,
        [word] => match args::parse_integer(word) {
            Some(-1) => usize::MAX,
            Some(count @ 0..) => args::to_count(count),
            _ => return Err("ERR count should be greater than or equal to -1".into()),
        },
        _ => return Err(Failure::subcommand_syntax(words)),
    };
    session.out.list(session.shared.slowlog.newest(count), |out, slow| {
        out.array(6)
            .integer(slow.id)
            .integer(slow.since_epoch.as_secs())
            .integer(slow.took.as_micros());
        out.list(slow.words, Output::bulk).bulk(slow.address).bulk(slow.client_name)
    });
    Ok(())
}

pub(super) fn len(session: &mut Session, _: Words<'_>) -> Answer {
    session.reply_integer(session.shared.slowlog.len())
}

pub(super) fn reset(session: &mut Session, _: Words<'_>) -> Answer {
    session.shared.slowlog.clear();
    session.out.ok()
}
