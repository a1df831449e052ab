//! Who may use a server.

use crate::fixture::{connect, refusal};
use crate::process::{Process, serve};
use crate::resp::Client;
use std::fs;
use std::net::Ipv4Addr;
use streamlog::server::ServerOptions;
use tempfile::{TempDir, tempdir};

const NO_AUTH: &str = "-NOAUTH Authentication required.";
const WRONG: &str = "-WRONGPASS invalid username-password pair or user is disabled.";

fn guarded() -> (Process, Client, TempDir) {
    let dir = tempdir().unwrap();
    let mut command = serve(dir.path(), &[""; 0]);
    command.env("STREAMLOG_PASSWORD", "secret");
    let server = Process::spawn(dir.path(), command);
    let [client] = connect(server.address());
    (server, client, dir)
}

fn with_password_file(dir: &TempDir, content: &[u8]) -> std::process::Command {
    let file = dir.path().join("password");
    fs::write(&file, content).unwrap();
    serve(&dir.path().join("store"), &["--password-file", file.to_str().unwrap()])
}

#[test]
fn only_the_right_password_opens_a_connection_until_it_is_reset() {
    let (_server, mut client, _dir) = guarded();
    for command in ["PING", "XADD s * f v", "INFO", "MULTI", "COMMAND", "CONFIG GET *"] {
        client.expect(command, NO_AUTH);
    }
    assert!(client.ask("HELLO 3").starts_with("-NOAUTH HELLO must be called"));
    for wrong in ["''", "secre", "secrets", "Secret", r#""secret\x00""#, "other secret"] {
        client.expect(&format!("AUTH {wrong}\nDBSIZE"), &format!("{WRONG}; {NO_AUTH}"));
    }
    client.expect("HELLO 3 AUTH default wrong", WRONG);
    for login in ["AUTH secret", "AUTH default secret", "HELLO 3 AUTH default secret"] {
        client.ask(login);
        client.expect("DBSIZE\nRESET\nDBSIZE", &format!("0; +RESET; {NO_AUTH}"));
    }
}

#[test]
fn the_password_is_never_shown() {
    let (mut server, mut client, _dir) = guarded();
    let shown = client.ask("AUTH secret\nINFO all\nCONFIG GET *\nCLIENT LIST");
    let options = format!("{:?}", ServerOptions::new().password("secret"));
    assert!(shown.starts_with("+OK") && options.contains("Password(..)"));
    assert!(!(shown + &server.signal("TERM").1).contains("secret"));
}

#[test]
fn requests_are_small_until_the_password_is_given() {
    let (server, mut client, _dir) = guarded();
    for (request, why) in [
        ("*11\r\n", "unauthenticated multibulk length"),
        ("*2\r\n$4\r\nAUTH\r\n$16385\r\n", "unauthenticated bulk length"),
        (&"a".repeat(16385), "too big inline request"),
    ] {
        let [mut stranger] = connect(server.address());
        stranger.send_raw(request.as_bytes()).unwrap();
        stranger.expect_last_words(&format!("-ERR Protocol error: {why}"));
    }
    client.expect(&format!("AUTH secret\nXADD s 1 f {}", "v".repeat(100_000)), "+OK; '1-0'");
}

#[test]
fn a_password_file_is_read_however_it_was_saved() {
    for content in [&b"p w"[..], b"p w\n", b"\xef\xbb\xbfp w\r\n\r\n", b"\xff\xfep\0 \0w\0\r\0\n\0"]
    {
        let dir = tempdir().unwrap();
        let server = Process::spawn(dir.path(), with_password_file(&dir, content));
        let [mut client] = connect(server.address());
        client.expect("PING\nAUTH 'p w'", &format!("{NO_AUTH}; +OK"));
    }
}

#[test]
fn a_doubtful_password_file_is_refused() {
    for (content, why) in [
        ("", "a password must have 1 to 512 bytes"),
        (&"a".repeat(513), "a password must have 1 to 512 bytes"),
        ("# the password\nsecret\n", "on one line"),
        ("secret \r\n", "starts or ends with white space"),
        ("\tsecret", "starts or ends with white space"),
        ("s\0e\0c\0", "has a zero byte"),
    ] {
        let dir = tempdir().unwrap();
        let mut command = with_password_file(&dir, content.as_bytes());
        // With no store to open, a server that took the password ends too.
        fs::write(dir.path().join("store"), "").unwrap();
        command.env("STREAMLOG_PASSWORD", "unused");
        let message = refusal(command);
        assert!(message.contains(why), "{content:?}: {message}");
    }
}

#[test]
fn an_address_beyond_loopback_needs_a_password_or_an_opt_out() {
    let dir = tempdir().unwrap();
    let file = dir.path().join("file");
    fs::write(&file, "").unwrap();
    // The store cannot be opened, so nothing is bound even if the refusal is missing.
    for address in ["0.0.0.0", "::", "::ffff:0.0.0.0"] {
        let message = refusal(serve(&file, &["--bind", address]));
        assert!(message.contains("not a loopback address, so it needs a password"), "{message}");
        assert!(message.contains("--allow-unauthenticated"), "{message}");
    }
    let exposed = ServerOptions::new().address(Ipv4Addr::UNSPECIFIED);
    assert!(exposed.check().is_err());
    assert!(exposed.clone().password("secret").check().is_ok());
    assert!(exposed.allow_unauthenticated().check().is_ok());
}

#[test]
fn a_web_page_cannot_run_commands() {
    let server = crate::fixture::Embedded::new();
    let [mut browser, mut client] = server.clients();
    browser.send_raw(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\nXADD s * f v\r\n").unwrap();
    assert!(!browser.has_reply());
    client.expect("DBSIZE", "0");
}
