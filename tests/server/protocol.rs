//! The forms of requests and replies.

use crate::fixture::Embedded;
use crate::resp::{Value, encode};

#[test]
fn inline_commands_and_arrays_mix_however_they_arrive() {
    let server = Embedded::new();
    let [mut client] = server.clients();
    let bytes = [&b"\r\nxadd s 1 'a b' \"\\x00\"\n*0\r\n"[..], &encode(&["XRANGE", "s", "-", "+"])];
    bytes.concat().chunks(1).for_each(|byte| client.send_raw(byte).unwrap());
    assert_eq!([client.hear(), client.hear()], ["'1-0'", r"[['1-0', ['a b', '\x00']]]"]);
}

#[test]
fn hello_switches_the_shapes_from_the_next_reply_on() {
    let server = Embedded::new();
    let [mut client] = server.clients();
    let reads = "XREAD STREAMS s 0\nXREAD STREAMS s $\nXADD t NOMKSTREAM * f v";
    let resp2 = "[['s', [['1-0', ['f', 'v']]]]]; *-1; $-1";
    client.expect(&format!("XADD s 1 f v\n{reads}"), &format!("'1-0'; {resp2}"));
    client.expect(
        &format!("HELLO 3\n{reads}\nHELLO 4\nRESET\n{reads}"),
        &format!(
            "{{'server': 'redis', 'version': '8.8.0', 'proto': 3, 'id': 1, 'mode': 'standalone', \
             'role': 'master', 'modules': []}}; {{'s': [['1-0', ['f', 'v']]]}}; _; _; \
             -NOPROTO unsupported protocol version; +RESET; {resp2}"
        ),
    );
}

#[test]
fn a_line_break_in_a_name_cannot_break_out_of_an_error() {
    let server = Embedded::new();
    let [mut client] = server.clients();
    client.ask("XGROUP CREATE s g $ MKSTREAM");
    for template in [
        "@",
        "NOPE @",
        "XGROUP @",
        "XGROUP SETID s @ 0",
        "XREADGROUP GROUP g c STREAMS @ >",
        "XPENDING s @",
        "XCLAIM s g c 0 1 @",
        "XNACK s g FAIL IDS 1 1 @",
        "EXPIRE s 1 @",
        "HELLO 3 @",
        "CLIENT SETINFO @ x",
        "CONFIG SET @ 1",
    ] {
        let error = client.ask(&template.replace('@', r#""a\r\n+OK\nb""#));
        assert!(error.starts_with('-') && error.contains("a  +OK b"), "{template}: {error}");
        client.expect("PING", "+PONG");
    }
}

#[test]
fn a_pipeline_may_be_sent_whole_before_any_reply_is_read() {
    let server = Embedded::new();
    let [mut client] = server.clients();
    let message = "v".repeat(50_000);
    let replies = client.pipeline(&vec![["ECHO", &message]; 600]);
    assert!(replies.iter().all(|reply| *reply == Value::bulk(&message)));
}

#[test]
fn nothing_runs_after_quit() {
    let server = Embedded::new();
    let [mut quitter, mut client] = server.clients();
    quitter.tell("QUIT\nXADD s * f v");
    quitter.expect_last_words("+OK");
    client.expect("DBSIZE", "0");
}

#[test]
fn what_tools_send_first_is_accepted_and_other_types_are_unknown() {
    let server = Embedded::new();
    let [mut client] = server.clients();
    client.expect("SELECT 0\nFUNCTION FLUSH\nCLIENT SETINFO LIB-NAME x", "+OK; +OK; +OK");
    client.expect("CONFIG SET stream-node-max-entries 5", "+OK");
    client.expect("SELECT 1", "-ERR DB index is out of range");
    client.expect("GET k", "-ERR unknown command 'GET', with args beginning with: 'k' ");
}
