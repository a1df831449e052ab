//! `serve --config`: a TOML file whose keys are the names of flags, and which is turned into flags.

use crate::opening::Result;
use crate::serve::Serve;
use crate::text;
use clap::builder::Resettable::Reset;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Args, Command, FromArgMatches};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use toml::de::{DeTable, DeValue};

const MAX_LEN: u64 = 1 << 20;

/// The flags of `serve`, of which none needs another.
fn lenient() -> Command {
    let command = Serve::augment_args(Command::new("serve").no_binary_name(true));
    command.mut_args(|arg| arg.required(false).required_unless_present(Reset).requires(Reset))
}

/// The program's arguments, and behind them the settings of the file that they do not override.
pub fn with_settings(mut arguments: Vec<OsString>) -> Result<Vec<OsString>> {
    // Whatever is wrong with the arguments themselves is reported when they are parsed for good.
    let given = arguments
        .get(1)
        .filter(|word| *word == "serve")
        .and_then(|_| lenient().try_get_matches_from(&arguments[2..]).ok());
    let Some((given, path)) =
        given.as_ref().and_then(|given| Some((given, given.get_one::<PathBuf>("config")?)))
    else {
        return Ok(arguments);
    };
    let text = read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let at = |offset: usize, why: &str| {
        format!(
            "{}, line {}: {why}",
            path.display(),
            text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
        )
    };
    let table = DeTable::parse(&text)
        .map_err(|error| at(error.span().map_or(0, |span| span.start), error.message()))?;
    let (mut settings, command) = (Vec::from_iter(table.get_ref()), lenient());
    settings.sort_by_key(|(key, _)| key.span().start);
    for (key, value) in settings {
        let flag = find(&command, key.get_ref()).map_err(|why| at(key.span().start, &why))?;
        if key.get_ref() == "take-over" {
            return Err(
                at(key.span().start, "take-over is for one start only: give it as a flag").into()
            );
        }
        let flags = to_flags(flag, value.get_ref()).and_then(check);
        let flags = flags.map_err(|why| {
            at(key.span().start, &format!("bad value for {}: {why}", key.get_ref()))
        })?;
        if given.value_source(flag.get_id().as_str()) != Some(ValueSource::CommandLine) {
            arguments.extend(flags.into_iter().map(OsString::from));
        }
    }
    Ok(arguments)
}

fn read(path: &Path) -> io::Result<String> {
    let text = io::read_to_string(text::decode(File::open(path)?.take(MAX_LEN + 1)))?;
    if text.len() as u64 > MAX_LEN {
        Err(io::Error::other("it is larger than 1 MiB"))
    } else {
        Ok(text)
    }
}

fn find<'a>(command: &'a Command, key: &str) -> std::result::Result<&'a Arg, String> {
    let named = |key: &str| {
        command.get_arguments().find(|flag| flag.get_long() == Some(key) && key != "config")
    };
    named(key).ok_or_else(|| match named(&key.to_lowercase().replace('_', "-")).and_then(Arg::get_long) {
        Some(meant) => format!("unknown key {key:?}; write it as {meant:?}"),
        None => format!("unknown key {key:?}; the keys are the flags of `streamlog serve --help`, without their dashes in front"),
    })
}

fn to_flags(flag: &Arg, value: &DeValue<'_>) -> std::result::Result<Vec<String>, String> {
    let name = flag.get_long().unwrap_or_default();
    let scalar = |value: &DeValue<'_>| match value {
        DeValue::String(text) => Ok(format!("--{name}={text}")),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map(|number| format!("--{name}={number}"))
            .map_err(|error| error.to_string()),
        _ => Err("it must be a string in quotes, or a whole number".into()),
    };
    match (flag.get_action(), value) {
        (ArgAction::SetTrue, DeValue::Boolean(is_set)) => {
            Ok(is_set.then(|| format!("--{name}")).into_iter().collect())
        }
        (ArgAction::SetTrue, _) => Err("it must be true or false, without quotes".into()),
        (ArgAction::Append, DeValue::Array(items)) if items.is_empty() => {
            Err("the list is empty".into())
        }
        (ArgAction::Append, DeValue::Array(items)) => {
            items.iter().map(|item| scalar(item.get_ref())).collect()
        }
        _ => scalar(value).map(|flag| vec![flag]),
    }
}

/// Tries the flags of one key by themselves.
fn check(flags: Vec<String>) -> std::result::Result<Vec<String>, String> {
    let dir = flags.iter().all(|flag| !flag.starts_with("--dir=")).then_some("--dir=.");
    let serve = lenient()
        .try_get_matches_from(flags.iter().map(String::as_str).chain(dir))
        .and_then(|matches| Serve::from_arg_matches(&matches));
    let serve = serve.map_err(|error| {
        // Clap's first paragraph has the cause.
        let text = error.to_string();
        Vec::from_iter(
            text.trim_start_matches("error: ")
                .lines()
                .map(str::trim)
                .take_while(|line| !line.is_empty()),
        )
        .join(" ")
    })?;
    serve.check_ranges().map(|()| flags).map_err(|error| error.to_string())
}
