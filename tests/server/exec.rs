//! `streamlog exec`.

use crate::fixture::{Site, refusal};
use crate::process::streamlog;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;
use tempfile::tempdir;

fn exec(dir: &Path, args: &str, input: &[u8]) -> Command {
    let mut script = tempfile::tempfile().unwrap();
    script.write_all(input).and_then(|()| script.rewind()).unwrap();
    let mut command = streamlog();
    command.args(["exec", "--dir"]).arg(dir).args(args.split_whitespace()).stdin(script);
    command
}

/// The exit code, the output and the complaints.
fn outcome(mut command: Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, err)
}

fn script(args: &str, input: impl AsRef<[u8]>) -> (i32, String, String) {
    outcome(exec(tempdir().unwrap().path(), args, input.as_ref()))
}

#[test]
fn one_command_runs_and_its_exit_code_tells_of_an_error() {
    let dir = tempdir().unwrap();
    for (args, code, printed) in [
        ("XADD s 1 --json -1", 0, "1-0\n"),
        ("--json XRANGE s - +", 0, "[[\"1-0\",[\"--json\",\"-1\"]]]\n"),
        ("XREAD BLOCK 1 STREAMS s $", 0, "\n"),
        ("--no-raw NOPE", 1, "(error) ERR unknown command 'NOPE'\n"),
        ("--json NOPE", 1, "{\"error\":\"ERR unknown command 'NOPE'\"}\n"),
    ] {
        assert_eq!(outcome(exec(dir.path(), args, b"")), (code, printed.into(), "".into()));
    }
}

/// The expected files are what redis-cli 8.8 prints for the same script.
#[test]
fn replies_are_printed_as_redis_cli_prints_them() {
    for (args, expected) in [
        ("", include_str!("printing/raw.txt")),
        ("--raw -3", include_str!("printing/raw-resp3.txt")),
        ("--no-raw", include_str!("printing/human.txt")),
        ("--no-raw -3", include_str!("printing/human-resp3.txt")),
        ("--json", include_str!("printing/json.txt")),
        ("--json -2", include_str!("printing/json-resp2.txt")),
    ] {
        let printed = script(args, include_str!("printing/script.txt"));
        assert_eq!(printed, (0, expected.into(), "".into()), "{args}");
    }
}

#[test]
fn bytes_that_are_not_text_are_kept_raw_and_escaped_elsewhere() {
    let echo = br#"ECHO "\xff\x00""#;
    let raw = exec(tempdir().unwrap().path(), "", echo).output().unwrap();
    assert_eq!(raw.stdout, b"\xff\0\n");
    assert_eq!(script("--no-raw", echo).1, "\"\\xff\\x00\"\n");
    assert_eq!(script("--json", echo).1, "\"\\\\xff\\\\x00\"\n");
}

#[test]
fn a_script_is_read_however_it_was_saved() {
    let text =
        "# it's a comment\n\n  ECHO 'é # x' \n\t# another\nECHO #fff\nECHO '#'\nEXISTS '#' ' # '";
    let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for input in [text.into(), text.replace('\n', "\r").into(), windows.into(), utf16] {
        assert_eq!(script("", input), (0, "é # x\n#fff\n#\n0\n".into(), "".into()));
    }
}

#[test]
fn a_script_goes_on_after_an_error_and_names_its_line() {
    let (code, out, err) = script("--json", "\nMULTI\nXADD s 0 f v\nEXEC\nPING\n");
    assert_eq!((code, &err[..]), (1, "streamlog: the reply to line 4 is an error\n"));
    assert!(out.ends_with("0-0\"}]\n\"PONG\"\n"), "{out}");
}

#[test]
fn a_script_ends_at_quit_or_exit() {
    for word in ["quit", "EXIT"] {
        assert_eq!(script("", format!("PING\n{word}\nNOPE")), (0, "PONG\n".into(), "".into()));
    }
}

#[test]
fn a_doubtful_line_stops_a_script_and_its_transaction() {
    for (rest, why) in [
        ("XADD s * f 'v\nEXEC", "line 3: a quote is not closed"),
        ("XADD s * f v # note\nEXEC", "line 3: a comment needs a line of its own"),
        ("P\0I\0N\0G\0\nEXEC", "line 3: it has a zero byte"),
        ("", "ended without EXEC"),
    ] {
        let dir = tempdir().unwrap();
        let input = format!("MULTI\nXADD s * f v\n{rest}");
        let (code, _, err) = outcome(exec(dir.path(), "", input.as_bytes()));
        assert!(code == 1 && err.contains(why), "{err}");
        assert_eq!(outcome(exec(dir.path(), "DBSIZE", b"")).1, "0\n");
    }
}

#[test]
fn a_script_runs_to_its_end_when_nobody_reads_its_output() {
    let (dir, (reader, writer)) = (tempdir().unwrap(), std::io::pipe().unwrap());
    drop(reader);
    let mut command = exec(dir.path(), "", b"PING\nNOPE\nXADD s 1 f v");
    command.stdout(writer.try_clone().unwrap()).stderr(writer);
    assert_eq!(command.status().unwrap().code(), Some(1));
    assert_eq!(outcome(exec(dir.path(), "XLEN s", b"")).1, "1\n");
}

#[test]
fn a_store_that_is_being_served_is_left_alone() {
    let site = Site::new(&[]);
    assert!(refusal(exec(site.process.dir(), "FLUSHALL", b"")).contains("is open already"));
}
