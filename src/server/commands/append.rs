//! XADD and XTRIM, which share their options, and the idempotency commands.

use crate::server::args::{self, Options, Words};
use crate::server::failure::{Answer, Failure, NO_SUCH_KEY, SYNTAX};
use crate::server::session::Session;
use crate::{Append, Error, Idempotency, NewId, Refs, Trim};
use std::time::Duration;

#[derive(Default)]
struct TrimOptions {
    rule: Option<Trim>,
    is_approximate: bool,
    limit: Option<u64>,
    refs: Option<Refs>,
}

impl TrimOptions {
    /// Takes the next option, if it is one of a trim's.
    fn take(&mut self, options: &mut Options<'_>) -> Answer<bool> {
        if let Some(word) = options.value("MAXLEN") {
            let len = args::non_negative(
                self.threshold(word, options)?,
                "ERR The MAXLEN argument must be >= 0.",
            )?;
            self.rule = Some(Trim::max_len(len));
        } else if let Some(word) = options.value("MINID") {
            self.rule = Some(Trim::min_id(args::id(self.threshold(word, options)?)?));
        } else if let Some(word) = options.value("LIMIT") {
            self.limit = Some(args::non_negative(word, "ERR The LIMIT argument must be >= 0.")?);
        } else if let (None, Some(refs)) =
            (self.refs, options.0.first().and_then(|word| args::parse_refs(word)))
        {
            self.refs = Some(refs);
            options.next();
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// `word` is the threshold, or the operator before it.
    fn threshold<'a>(&mut self, word: &'a [u8], options: &mut Options<'a>) -> Answer<&'a [u8]> {
        if self.rule.is_some() {
            return Err(
                "ERR syntax error, MAXLEN and MINID options at the same time are not compatible"
                    .into(),
            );
        }
        self.is_approximate = args::is(word, "~");
        let is_operator = self.is_approximate || args::is(word, "=");
        Ok(is_operator.then(|| options.next()).flatten().unwrap_or(word))
    }

    /// `missing` is the error for a command that must have a rule.
    fn finish(self, missing: Option<&str>) -> Answer<Option<Trim>> {
        let why = match (self.rule, self.limit, missing) {
            (None, Some(1..), _) => "LIMIT cannot be used without specifying a trimming strategy",
            (None, _, Some(missing)) => missing,
            (_, Some(_), _) if !self.is_approximate => {
                "LIMIT cannot be used without the special ~ option"
            }
            (rule, limit, _) => {
                let trim = rule.map(|rule| rule.refs(self.refs.unwrap_or_default()));
                return Ok(trim.map(|trim| match limit {
                    Some(limit @ 1..) => trim.approximate_up_to(limit),
                    _ if self.is_approximate => trim.approximate(),
                    _ => trim,
                }));
            }
        };
        Err(format!("{SYNTAX}, {why}").into())
    }
}

/// A producer, and its key unless that comes from the content.
type Key<'a> = (&'a [u8], Option<&'a [u8]>);

fn take_key<'a>(options: &mut Options<'a>, known: &mut Option<Key<'a>>) -> Answer<bool> {
    let (option, key) = match options.values("IDMP") {
        Some([producer, key]) => ("IDMP", (producer, Some(key))),
        None => match options.value("IDMPAUTO") {
            Some(producer) => ("IDMPAUTO", (producer, None)),
            None => return Ok(false),
        },
    };
    let why = match (known.replace(key), key) {
        (Some(_), _) => "IDMP/IDMPAUTO specified multiple times".into(),
        (_, ([], _)) => format!("{option} requires a non-empty producer ID"),
        (_, (_, Some([]))) => format!("{option} requires a non-empty idempotent ID"),
        _ => return Ok(true),
    };
    Err(format!("{SYNTAX}, {why}").into())
}

pub(super) fn xadd(session: &mut Session, words: Words<'_>) -> Answer {
    let (mut options, mut append) = (Options(&words[2..]), Append::new());
    let (mut trim, mut key) = (TrimOptions::default(), None);
    let id = loop {
        if options.flag("NOMKSTREAM") {
            append = append.existing_only();
        } else if !trim.take(&mut options)? && !take_key(&mut options, &mut key)? {
            break options.next().map_or(Ok(NewId::Auto), args::new_id)?;
        }
    };
    append = match key {
        Some(_) if id != NewId::Auto => {
            return Err(
                "ERR syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs".into()
            );
        }
        Some((producer, Some(key))) => append.idempotent(producer, key),
        Some((producer, None)) => append.idempotent_by_content(producer),
        None => append.id(id),
    };
    append = trim.finish(None)?.into_iter().fold(append, Append::trim);
    let (fields @ [_, ..], []) = options.0.as_chunks() else { return Err(Failure::arity("xadd")) };
    match session
        .stream(words[1])
        .append_with(fields.iter().map(|[name, value]| (name, value)), append)
    {
        Err(Error::NoSuchStream { .. }) => session.out.null(),
        appended => session.out.id(appended?.id),
    };
    Ok(())
}

pub(super) fn xtrim(session: &mut Session, words: Words<'_>) -> Answer {
    let (mut options, mut trim) = (Options(&words[2..]), TrimOptions::default());
    while !options.is_empty() {
        trim.take(&mut options)?.then_some(()).ok_or(SYNTAX)?;
    }
    let trim = trim.finish(Some("XTRIM must be called with a trimming strategy"))?.ok_or(SYNTAX)?;
    session.reply_integer(session.stream(words[1]).trim(trim)?)
}

pub(super) fn xcfgset(session: &mut Session, words: Words<'_>) -> Answer {
    let stream = session.stream(words[1]);
    stream.exists()?.then_some(()).ok_or(NO_SUCH_KEY)?;
    let (mut options, mut seconds, mut max_keys) = (Options(&words[2..]), None, None);
    if options.is_empty() {
        return Err("ERR At least one parameter must be specified".into());
    }
    while !options.is_empty() {
        let (name, word, setting, max, unit) = match options.value("IDMP-DURATION") {
            Some(word) => ("IDMP-DURATION", word, &mut seconds, 86_400, "seconds"),
            None => {
                ("IDMP-MAXSIZE", options.expect("IDMP-MAXSIZE")?, &mut max_keys, 10_000, "entries")
            }
        };
        if setting.is_some() {
            return Err(format!("ERR {name} specified multiple times").into());
        }
        let value =
            u32::try_from(args::integer(word)?).ok().filter(|value| (1..=max).contains(value));
        *setting =
            Some(value.ok_or_else(|| format!("ERR {name} must be between 1 and {max} {unit}"))?);
    }
    let settings = max_keys.into_iter().fold(Idempotency::new(), Idempotency::max_keys);
    let duration = seconds.map(|seconds| Duration::from_secs(seconds.into()));
    stream.set_idempotency(duration.into_iter().fold(settings, Idempotency::duration))?;
    session.out.ok()
}

pub(super) fn xidmprecord(session: &mut Session, words: Words<'_>) -> Answer {
    let id = args::id(words[4])?;
    match (words[2], words[3]) {
        ([], _) => return Err("ERR producer ID must be non-empty".into()),
        (_, []) => return Err("ERR idempotent ID must be non-empty".into()),
        (producer, key) => session.stream(words[1]).record_idempotency_key(producer, key, id)?,
    }
    session.out.ok()
}
