//! Turns the table's notation for arguments into the tree that COMMAND DOCS gives, from which
//! redis-cli makes its hints.
//!
//! `word` is a value, and anything not in lower case a keyword. `[a]` is optional, `<a>` only
//! groups, `a|b` is a choice within either, and `a...` repeats.

use crate::server::output::Output;
use std::iter::Peekable;

enum Kind {
    Word(&'static str),
    Sequence(Vec<Argument>),
    Choice(Vec<Argument>),
}

pub(super) struct Argument {
    kind: Kind,
    flags: Vec<&'static str>,
}

fn tokens(mut usage: &'static str) -> impl Iterator<Item = &'static str> {
    std::iter::from_fn(move || {
        usage = usage.trim_start();
        let len = match usage.find(|c: char| "[]<>|. ".contains(c)) {
            Some(0) if usage.starts_with("...") => 3,
            Some(len) => len.max(1),
            None => usage.len(),
        };
        let token;
        (token, usage) = usage.split_at(len);
        Some(token).filter(|token| !token.is_empty())
    })
}

pub(super) fn parse(usage: &'static str) -> Vec<Argument> {
    sequence(&mut tokens(usage).peekable())
}

fn sequence(tokens: &mut Peekable<impl Iterator<Item = &'static str>>) -> Vec<Argument> {
    let mut arguments = Vec::new();
    while let Some(token) = tokens.next_if(|token| !matches!(*token, "]" | ">" | "|")) {
        let mut argument = match token {
            "[" | "<" => {
                let mut choices = vec![wrap(sequence(tokens), Kind::Sequence)];
                while tokens.next() == Some("|") {
                    choices.push(wrap(sequence(tokens), Kind::Sequence));
                }
                wrap(choices, Kind::Choice)
            }
            word => Argument { kind: Kind::Word(word), flags: Vec::new() },
        };
        argument.flags.extend((token == "[").then_some("optional"));
        argument.flags.extend(tokens.next_if_eq(&"...").map(|_| "multiple"));
        arguments.push(argument);
    }
    arguments
}

/// A single argument stands for itself.
fn wrap(arguments: Vec<Argument>, kind: fn(Vec<Argument>) -> Kind) -> Argument {
    match <[Argument; 1]>::try_from(arguments) {
        Ok([only]) => only,
        Err(several) => Argument { kind: kind(several), flags: Vec::new() },
    }
}

pub(super) fn reply<'a>(out: &'a mut Output, arguments: &[Argument]) -> &'a mut Output {
    out.list(arguments, |out, Argument { kind, flags }| {
        out.map(3 + usize::from(!flags.is_empty())).bulk("name");
        match kind {
            Kind::Word(word) if word.starts_with(char::is_lowercase) => {
                let kind = if word.ends_with("key") { "key" } else { "string" };
                out.bulk(word).bulk("type").bulk(kind).bulk("display_text").bulk(word)
            }
            Kind::Word(word) => out
                .bulk(word.to_lowercase())
                .bulk("type")
                .bulk("pure-token")
                .bulk("token")
                .bulk(word),
            Kind::Sequence(parts) => {
                reply(out.bulk("block").bulk("type").bulk("block").bulk("arguments"), parts)
            }
            Kind::Choice(parts) => {
                reply(out.bulk("choice").bulk("type").bulk("oneof").bulk("arguments"), parts)
            }
        };
        if !flags.is_empty() {
            flags.iter().fold(out.bulk("flags").set(flags.len()), |out, flag| out.status(flag));
        }
        out
    })
}
