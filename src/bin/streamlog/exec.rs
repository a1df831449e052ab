//! `streamlog exec`.

use crate::bucket::Keys;
use crate::opening::Result;
use crate::print::{Printer, Style};
use crate::reply::{Connection, Element};
use crate::script::Lines;
use crate::text::{MARK, NotUtf8, UNMARKED_UTF16};
use clap::Args;
use rustyline::error::ReadlineError;
use std::ffi::OsString;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use streamlog::server::split_words;
use streamlog::{Error, Options, Store};

type Line = io::Result<Vec<u8>>;

/// The commands that can make a stream.
const CREATORS: &[&str] = &["XADD", "XGROUP"];
/// What ends a script or the prompt.
const ENDINGS: &[&str] = &["QUIT", "EXIT"];
const HELP: &str = "Type Redis commands, such as XADD orders * sku 42 or XRANGE orders - +\n\
                    KEYS * lists the streams, COMMAND DOCS XADD describes a command, and QUIT ends.";

/// Run Redis commands on a store, without a server
///
/// With no command, it runs a script from standard input, or gives a prompt on a terminal. A
/// script has a command a line, in redis-cli's quoting; blank lines and lines that start with #
/// are skipped. The exit status is 1 if any reply was an error.
#[derive(Args)]
#[command(after_help = "Examples:\n  streamlog exec --dir data XADD orders '*' sku 42\n  \
                        streamlog exec --dir data --json XRANGE orders - +\n  \
                        streamlog exec --dir data < script.txt")]
pub struct Exec {
    /// The store's directory. Only XADD, XGROUP and the prompt create a store
    #[arg(long)]
    dir: PathBuf,
    #[command(flatten)]
    keys: Keys,
    /// Print each reply as a line of JSON. As in redis-cli, this implies -3
    #[arg(long, group = "style")]
    json: bool,
    /// Print bare values, as is the default when the output is not a terminal
    #[arg(long, group = "style")]
    raw: bool,
    /// Print numbered and quoted values, as is the default on a terminal
    #[arg(long, group = "style")]
    no_raw: bool,
    /// Use RESP2's reply shapes
    #[arg(short = '2', group = "protocol")]
    resp2: bool,
    /// Use RESP3's reply shapes
    #[arg(short = '3', group = "protocol")]
    resp3: bool,
    /// The command and its arguments
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Exec {
    pub fn run(self) -> Result<ExitCode> {
        let is_script = self.command.is_empty() && !io::stdin().is_terminal();
        let mut script = is_script.then(|| Lines::new(io::stdin())).into_iter().flatten();
        let (mut ahead, mut stand_in) = (Vec::new(), None);
        let store = match Options::new()
            .remote(self.keys.remote_of(&self.dir))
            .existing_only()
            .open(&self.dir)
        {
            Err(Error::NotAStore { .. }) if self.may_create(is_script, &mut script, &mut ahead) => {
                Store::open(&self.dir)?
            }
            // An empty directory reads as an empty store, and stays empty.
            Err(Error::NotAStore { is_empty: true, .. }) => {
                Store::open(stand_in.insert(tempfile::tempdir()?))?
            }
            // A script that cannot be read may well have been meant to create the store.
            Err(Error::NotAStore { .. })
                if let Some(Ok(line)) = ahead.last()
                    && let Err(why) = parse(line) =>
            {
                return Err(format!("stopped at line {}: {why}", ahead.len()).into());
            }
            opened => opened?,
        };
        let outcome =
            self.run_on(store.clone(), is_script.then(|| ahead.into_iter().chain(script)));
        store.close()?;
        Ok(if outcome? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// Whether it may make a stream. A script is read into `ahead` as far as it takes to tell.
    fn may_create(
        &self,
        is_script: bool,
        script: &mut impl Iterator<Item = Line>,
        ahead: &mut Vec<Line>,
    ) -> bool {
        if !is_script {
            return self
                .command
                .first()
                .is_none_or(|word| is(&[word.as_encoded_bytes().into()], CREATORS));
        }
        let creates = |line: &Line| match line.as_deref().map(parse) {
            Ok(Ok(words)) if !is(&words, ENDINGS) => is(&words, CREATORS).then_some(true),
            _ => Some(false),
        };
        script.find_map(|line| creates(ahead.push_mut(line))).unwrap_or(false)
    }

    /// Returns whether no reply was an error.
    fn run_on(self, store: Store, script: Option<impl Iterator<Item = Line>>) -> Result<bool> {
        let style = match self {
            Self { json: true, .. } => Style::Json,
            Self { no_raw: true, .. } => Style::Human,
            _ if self.raw || !io::stdout().is_terminal() => Style::Raw,
            _ => Style::Human,
        };
        let out = BufWriter::new(UntilClosed(Some(io::stdout())));
        let mut shell =
            Shell { connection: Connection::new(store)?, out, style, is_queueing: false };
        if self.resp3 || self.json && !self.resp2 {
            shell.use_resp3()?;
        }
        if !self.command.is_empty() {
            let words: Vec<_> =
                self.command.into_iter().map(OsString::into_encoded_bytes).collect();
            shell.run(&words)
        } else if let Some(lines) = script {
            shell.script(lines)
        } else {
            shell.prompt().map(|()| true)
        }
    }
}

/// Drops the output once its reader has gone, so that `| head` does not cut a script short.
struct UntilClosed(Option<io::Stdout>);

impl UntilClosed {
    fn attempt(&mut self, call: impl FnOnce(&mut io::Stdout) -> io::Result<()>) -> io::Result<()> {
        match self.0.as_mut().map_or(Ok(()), call) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.0 = None,
            result => result?,
        }
        Ok(())
    }
}

impl Write for UntilClosed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|out| out.write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(io::Stdout::flush)
    }
}

struct Shell {
    connection: Connection,
    out: BufWriter<UntilClosed>,
    style: Style,
    /// Whether a MULTI is open.
    is_queueing: bool,
}

fn is(words: &[Vec<u8>], names: &[&str]) -> bool {
    words
        .first()
        .is_some_and(|word| names.iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes())))
}

/// No words for a blank line or a comment.
fn parse(line: &[u8]) -> std::result::Result<Vec<Vec<u8>>, String> {
    match line.trim_ascii_start() {
        line if line.contains(&0) => {
            Err(format!("it has a zero byte; write that as \"\\x00\", and {UNMARKED_UTF16}"))
        }
        // Otherwise the next file's first command would be stored as fields, or be a comment.
        line if has_bare_mark(line) => {
            Err("it has a byte-order mark outside quotes; if files were joined, \
             end each with a line break"
                .into())
        }
        [b'#', ..] => Ok(Vec::new()),
        line => match split_words(line) {
            None => Err("a quote is not closed, or is not followed by a space".into()),
            // XADD would store the comment as fields.
            Some(words) if has_bare_hash(line, &words) => {
                Err("a comment needs a line of its own; write '#' in quotes if it is a value"
                    .into())
            }
            Some(words) => Ok(words),
        },
    }
}

/// A space in place of a mark ends a word, unless it is in quotes.
fn has_bare_mark(line: &[u8]) -> bool {
    if !line.windows(MARK.len()).any(|some| some == MARK) {
        return false;
    }
    let count = |text: &str| split_words(text.as_bytes()).map(|words| words.len());
    let text = String::from_utf8_lossy(line);
    text.starts_with('#') || count(&text) != count(&text.replace('\u{feff}', " _ "))
}

/// Whether one of the line's `words` is a # without quotes.
fn has_bare_hash(line: &[u8], words: &[Vec<u8>]) -> bool {
    let is_hash = |word: &[u8]| word == b"#";
    if !words.iter().any(|word| is_hash(word)) {
        return false;
    }
    // With every # that stands between spaces changed, a word that was only # changes if it was bare.
    let parts = line.split_inclusive(u8::is_ascii_whitespace);
    let changed = parts.map(|part| if is_hash(part.trim_ascii_end()) { b"_ " } else { part });
    let others = split_words(&changed.collect::<Vec<_>>().concat()).unwrap_or_default();
    words.iter().zip(others).any(|(word, other)| is_hash(word) && !is_hash(&other))
}

/// Unlike `eprintln!`, this does not panic when nobody reads.
fn tell_user(message: std::fmt::Arguments<'_>) {
    drop(writeln!(io::stderr(), "{message}"));
}

impl Shell {
    fn use_resp3(&mut self) -> io::Result<()> {
        self.connection.send(&["HELLO", "3"])?;
        let first = self.connection.receive()?;
        Printer { connection: &mut self.connection, out: &mut io::sink(), has_error: false }
            .reply(first, Style::Raw)
    }

    /// Returns whether the reply was free of errors.
    fn run(&mut self, words: &[Vec<u8>]) -> Result<bool> {
        self.connection.send(words)?;
        let first = match self.connection.receive()? {
            Element::Bulk(text) if is_for_people(words) => Element::Text(text),
            first => first,
        };
        let mut printer =
            Printer { connection: &mut self.connection, out: &mut self.out, has_error: false };
        let (printed, is_fine) = (printer.reply(first, self.style), !printer.has_error);
        self.out.flush().and(printed)?;
        self.is_queueing |= is_fine && is(words, &["MULTI"]);
        self.is_queueing &= !is(words, &["EXEC", "DISCARD", "RESET"]);
        Ok(is_fine)
    }

    fn script(&mut self, lines: impl Iterator<Item = Line>) -> Result<bool> {
        let (mut is_fine, mut not_utf8) = (true, NotUtf8::default());
        for (number, line) in (1..).zip(lines) {
            // Going on could commit a transaction without this line.
            let line = line?;
            let words = parse(&line).map_err(|why| format!("stopped at line {number}: {why}"))?;
            if !words.is_empty() && str::from_utf8(&line).is_err() {
                not_utf8.note(number);
            }
            if is(&words, ENDINGS) {
                break;
            }
            if !words.is_empty() && !self.run(&words)? {
                tell_user(format_args!("streamlog: the reply to line {number} is an error"));
                is_fine = false;
            }
        }
        if self.is_queueing {
            return Err("the script ended without EXEC, so its last transaction was not run".into());
        }
        Ok(is_fine)
    }

    fn prompt(&mut self) -> Result<()> {
        let mut editor = rustyline::DefaultEditor::new()?;
        loop {
            let line = match editor.readline(if self.is_queueing {
                "streamlog(TX)> "
            } else {
                "streamlog> "
            }) {
                Err(ReadlineError::Eof | ReadlineError::Interrupted) => return Ok(()),
                line => line?,
            };
            editor.add_history_entry(&line)?;
            match parse(line.as_bytes()) {
                Ok(words) if is(&words, ENDINGS) => return Ok(()),
                Ok(words) if words.is_empty() => {}
                Ok(words) if is(&words, &["HELP", "?"]) => tell_user(format_args!("{HELP}")),
                Ok(words) => _ = self.run(&words)?,
                Err(why) => tell_user(format_args!("Invalid argument(s): {why}")),
            }
        }
    }
}

/// Whether redis-cli prints the reply without quoting it.
fn is_for_people(words: &[Vec<u8>]) -> bool {
    is(words, &["INFO"]) || is(words, &["CLIENT"]) && is(&words[1..], &["LIST", "INFO"])
}
