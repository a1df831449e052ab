//! ACL.

use crate::server::acl::CATEGORIES;
use crate::server::args::{Words, is};
use crate::server::failure::{Answer, Failure};
use crate::server::output::Output;
use crate::server::session::Session;

pub(super) fn who_am_i(session: &mut Session, _: Words<'_>) -> Answer {
    session.out.bulk(&session.user.name);
    Ok(())
}

pub(super) fn list(session: &mut Session, _: Words<'_>) -> Answer {
    session.out.list(session.shared.roster.users().all(), |out, user| out.bulk(user.describe()));
    Ok(())
}

pub(super) fn users(session: &mut Session, _: Words<'_>) -> Answer {
    session.out.list(session.shared.roster.users().all(), |out, user| out.bulk(&user.name));
    Ok(())
}

pub(super) fn categories(session: &mut Session, words: Words<'_>) -> Answer {
    let names = match words[2..] {
        [] => CATEGORIES.to_vec(),
        [word] => {
            let category = CATEGORIES.into_iter().find(|name| is(word, name));
            let category =
                category.ok_or_else(|| Failure::naming("ERR Unknown category '{}'", &[word]))?;
            let members = session
                .shared
                .labels
                .iter()
                .filter(|command| command.categories.contains(&category));
            members.map(|command| command.name).collect()
        }
        _ => return Err(Failure::subcommand_syntax(words)),
    };
    session.out.list(names, Output::bulk);
    Ok(())
}

pub(super) fn load(session: &mut Session, _: Words<'_>) -> Answer {
    if session.shared.options.acl_file.is_none() {
        return Err("ERR This Redis instance is not configured to use an ACL file. Start the server with --aclfile.".into());
    }
    let loaded = session.shared.reload_users(Some(session.client.id));
    loaded.map_err(|error| format!("ERR {error}. The users have not been changed"))?;
    session.follow_roster();
    session.out.ok()
}
