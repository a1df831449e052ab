//! The request parser and the commands: the input is all that a client sends.

use super::harness::driver::describe;
use streamlog::Options;
use streamlog::sim::Machine;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub fn run(input: &[u8]) {
    let options = Options::new().block_size(64).segment_size(256).journal_size(1024);
    let machine = Machine::new(0);
    let store = machine.open(&options).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let mut replies = Vec::new();
    runtime.block_on(async {
        let (mut reader, mut writer) = tokio::io::split(streamlog::server::connect(store.clone()));
        // The server may hang up before it has had everything.
        let send = async { drop(writer.write_all(input).await.and(writer.shutdown().await)) };
        tokio::join!(send, reader.read_to_end(&mut replies)).1.unwrap();
    });
    let mut rest = &replies[..];
    while !rest.is_empty() {
        rest = after_reply(rest).unwrap_or_else(|| panic!("malformed: {}", replies.escape_ascii()));
    }
    let reopened = machine.after_power_cut().open(&options).unwrap();
    assert_eq!(describe(&reopened).unwrap(), describe(&store).unwrap());
}

/// What follows the first reply, if that is whole and well formed.
fn after_reply(bytes: &[u8]) -> Option<&[u8]> {
    let (line, rest) = bytes.split_at(bytes.iter().position(|byte| b"\r\n".contains(byte))?);
    let ((kind, text), rest) = (line.split_first()?, rest.strip_prefix(b"\r\n")?);
    let number = || str::from_utf8(text).ok()?.parse::<i64>().ok();
    match (kind, text) {
        (b'+' | b'-', _) | (b'_', b"") | (b'$' | b'*', b"-1") => Some(rest),
        (b':', _) => number().and(Some(rest)),
        (b'$' | b'=', _) => rest.get(usize::try_from(number()?).ok()?..)?.strip_prefix(b"\r\n"),
        (b'*' | b'~' | b'>', _) => (0..number()?).try_fold(rest, |rest, _| after_reply(rest)),
        (b'%', _) => (0..2 * number()?).try_fold(rest, |rest, _| after_reply(rest)),
        _ => None,
    }
}
