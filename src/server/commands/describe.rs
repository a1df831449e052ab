//! COMMAND, and each HELP.

use super::spec::{Command, Table};
use super::usage;
use crate::server::args::Words;
use crate::server::failure::Answer;
use crate::server::output::Output;
use crate::server::session::Session;

fn top_level(table: &'static Table) -> Vec<Command> {
    table.all().filter(|command| !command.name.contains('|')).collect()
}

/// The commands that follow the subcommand, or else all.
fn asked_for(table: &'static Table, words: Words<'_>) -> Vec<Option<Command>> {
    match words.get(2..) {
        Some(names @ [_, ..]) => names.iter().map(|name| table.named(name)).collect(),
        _ => top_level(table).into_iter().map(Some).collect(),
    }
}

pub(super) fn count(table: &'static Table, session: &mut Session, _: Words<'_>) -> Answer {
    session.reply_integer(top_level(table).len())
}

pub(super) fn info(table: &'static Table, session: &mut Session, words: Words<'_>) -> Answer {
    session.out.list(asked_for(table, words), |out, command| out.optional(command, put_info));
    Ok(())
}

fn put_set<'a>(out: &'a mut Output, words: &[&str]) -> &'a mut Output {
    words.iter().fold(out.set(words.len()), |out, word| out.status(word))
}

fn put_info(out: &mut Output, command: Command) -> &mut Output {
    let flags: Vec<_> =
        command.flags.split_whitespace().filter(|&flag| flag != "unqueued").collect();
    let (first, last) = command.keys;
    put_set(out.array(10).bulk(command.name).integer(command.arity), &flags);
    out.integer(first).integer(last).integer(first != 0);
    let categories = command.categories();
    out.set(categories.len());
    categories.iter().for_each(|name| _ = out.status(&format!("@{name}")));
    put_key_specs(out.set(0), command);
    if !command.has_subcommands() {
        return out.set(0);
    }
    out.list(command.subcommands().collect::<Vec<_>>(), put_info)
}

fn put_key_specs(out: &mut Output, command: Command) {
    let ((first, last), is_movable) = (command.keys, command.has_flag("movablekeys"));
    if first == 0 && !is_movable {
        out.set(0);
        return;
    }
    let access = if command.has_flag("write") { ["RW", "update"] } else { ["RO", "access"] };
    put_set(out.set(1).map(3).bulk("flags"), &access).bulk("begin_search").map(2).bulk("type");
    if is_movable {
        // After the group's and the consumer's name, either of which may be "STREAMS".
        let start = if command.has_flag("write") { 4 } else { 1 };
        out.bulk("keyword")
            .bulk("spec")
            .map(2)
            .bulk("keyword")
            .bulk("STREAMS")
            .bulk("startfrom")
            .integer(start);
    } else {
        out.bulk("index").bulk("spec").map(1).bulk("index").integer(first);
    }
    let last = if is_movable || last < 0 { -1 } else { last - first };
    out.bulk("find_keys").map(2).bulk("type").bulk("range").bulk("spec").map(3);
    out.bulk("lastkey").integer(last).bulk("keystep").integer(1);
    out.bulk("limit").integer(if is_movable { 2 } else { 0 });
}

pub(super) fn docs(table: &'static Table, session: &mut Session, words: Words<'_>) -> Answer {
    put_docs(&mut session.out, &asked_for(table, words).into_iter().flatten().collect::<Vec<_>>());
    Ok(())
}

fn put_docs(out: &mut Output, commands: &[Command]) {
    out.map(commands.len());
    for command in commands {
        let subcommands: Vec<_> = command.subcommands().collect();
        let arguments = usage::parse(command.usage);
        let extras = usize::from(!arguments.is_empty()) + usize::from(!subcommands.is_empty());
        out.bulk(command.name).map(2 + extras);
        out.bulk("summary").bulk(command.summary).bulk("group").bulk(command.group);
        if !arguments.is_empty() {
            usage::reply(out.bulk("arguments"), &arguments);
        }
        if !subcommands.is_empty() {
            put_docs(out.bulk("subcommands"), &subcommands);
        }
    }
}

pub(super) fn help(table: &'static Table, session: &mut Session, words: Words<'_>) -> Answer {
    let name = String::from_utf8_lossy(words[0]).to_uppercase();
    let mut lines = vec![format!("{name} <subcommand> [<argument> ...], with one of these:")];
    for command in table.named(words[0]).into_iter().flat_map(Command::subcommands) {
        let call = format!("{} {}", command.name[name.len() + 1..].to_uppercase(), command.usage);
        lines.extend([call.trim_end().to_owned(), format!("    {}", command.summary)]);
    }
    session.out.list(&lines, |out, line| out.status(line));
    Ok(())
}
