//! Who a blocked read's entries go to, and what ends its wait.

use crate::fixture::{Embedded, Site};
use crate::resp::Client;

const CREATE: &str = "XGROUP CREATE s g $ MKSTREAM";
const TAKE: &str = "XREADGROUP GROUP g c COUNT 1 BLOCK 0 STREAMS s >";
const NOTHING_PENDING: &str = "[0, $-1, $-1, *-1]";
const NO_GROUP: &str =
    "-NOGROUP No such key 's' or consumer group 'g' in XREADGROUP with GROUP option";

fn entry(n: u64) -> String {
    format!("[['s', [['{n}-0', ['f', 'v']]]]]")
}

fn add(client: &mut Client, n: u64) {
    client.expect(&format!("XADD s {n} f v"), &format!("'{n}-0'"));
}

/// A server with a group, a free client, and one that is blocked in `lines`.
fn blocked_in(lines: &str) -> (Site, Client, Client) {
    let site = Site::new(&[]);
    let [mut main, mut reader] = site.clients();
    main.expect(CREATE, "+OK");
    main.block(&mut reader, lines);
    (site, main, reader)
}

#[test]
fn the_longest_waiter_is_served_first_and_rejoins_at_the_back() {
    let (site, mut main, first) = blocked_in(TAKE);
    let [mut second, mut third] = site.clients();
    main.block(&mut second, TAKE);
    main.block(&mut third, TAKE);
    let mut readers = [first, second, third];
    for n in 0..7 {
        add(&mut main, n + 1);
        assert_eq!(readers[n as usize % 3].hear(), entry(n + 1));
        main.block(&mut readers[n as usize % 3], TAKE);
    }
}

#[test]
fn every_plain_reader_and_every_group_gets_the_entry() {
    let (site, mut main, mut reader) = blocked_in(TAKE);
    let [mut other_group, mut plain, mut newest] = site.clients();
    main.expect("XGROUP CREATE s h $", "+OK");
    main.block(&mut other_group, "XREADGROUP GROUP h c BLOCK 0 STREAMS s >");
    main.block(&mut plain, "XREAD BLOCK 0 STREAMS idle s $ $");
    newest.ask("HELLO 3");
    main.block(&mut newest, "XREAD BLOCK 0 STREAMS s +");
    add(&mut main, 1);
    assert_eq!([reader.hear(), other_group.hear(), plain.hear()], [1; 3].map(entry));
    assert_eq!(newest.hear(), "{'s': [['1-0', ['f', 'v']]]}");
}

#[test]
fn replies_before_a_blocked_read_are_sent_and_commands_behind_it_wait() {
    let (_site, mut main, mut reader) = blocked_in(&format!("PING\n{TAKE}\nXLEN s"));
    assert_eq!(reader.hear(), "+PONG");
    reader.tell("XACK s g 1");
    add(&mut main, 1);
    assert_eq!([reader.hear(), reader.hear(), reader.hear()], [&entry(1), "1", "1"]);
}

#[test]
fn a_timeout_gives_nil_and_a_transaction_never_waits() {
    let server = Embedded::new();
    let [mut client] = server.clients();
    client.expect(CREATE, "+OK");
    client.expect("XREAD BLOCK 1 STREAMS s $\nPING", "*-1; +PONG");
    client.expect("XREADGROUP GROUP g c BLOCK 1 STREAMS s >", "*-1");
    client.expect(&format!("MULTI\n{TAKE}\nEXEC"), "+OK; +QUEUED; [*-1]");
}

#[test]
fn a_reader_sees_only_the_end_of_a_transaction() {
    let (_site, mut main, mut reader) = blocked_in(TAKE);
    main.ask("MULTI\nXADD s 1 f v\nXDEL s 1\nEXEC");
    main.ask(&format!("MULTI\nDEL s\n{CREATE}\nEXEC"));
    add(&mut main, 2);
    assert_eq!(reader.hear(), entry(2));
}

#[test]
fn a_client_that_disconnects_while_blocked_takes_no_entry() {
    for lines in [TAKE, &format!("{TAKE}\n{TAKE}")] {
        let (_site, mut main, reader) = blocked_in(lines);
        drop(reader);
        main.await_info("connected_clients", 1);
        add(&mut main, 1);
        main.expect("XPENDING s g", NOTHING_PENDING);
        main.expect(TAKE, &entry(1));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_hang_up_that_the_server_has_yet_to_notice_takes_no_entry() {
    use std::io::Write;
    let take = format!("{TAKE}\r\n");
    // What is sent with the blocking read, and what is sent later and still lies unread.
    for (behind, unread) in [("", ""), (&take[..], ""), ("", "PING\r\n"), ("", &take[..])] {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("socket");
        let options = streamlog::server::ServerOptions::new().unix_socket(&path);
        let server = Embedded::with(&streamlog::Options::new(), options);
        let [mut main] = server.clients();
        main.expect(CREATE, "+OK");
        let mut reader = std::os::unix::net::UnixStream::connect(&path).unwrap();
        reader.write_all(format!("{take}{behind}").as_bytes()).unwrap();
        main.await_info("blocked_clients", 1);
        server.while_stalled(|| {
            reader.write_all(unread.as_bytes()).unwrap();
            // Writes to it still succeed, as the first one does after a TCP client has closed.
            reader.shutdown(std::net::Shutdown::Write).unwrap();
            server.store.stream("s").append([("f", "v")]).unwrap();
        });
        main.await_info("connected_clients", 1);
        assert_eq!(main.ask("XPENDING s g"), NOTHING_PENDING, "{behind:?} {unread:?}");
    }
}

#[test]
fn losing_its_stream_or_group_wakes_a_group_reader() {
    for loss in ["PEXPIRE s 20", "DEL s", "RENAME s t", "FLUSHALL", "XGROUP DESTROY s g"] {
        let (_site, mut main, mut reader) = blocked_in(TAKE);
        main.ask(loss);
        assert_eq!(reader.hear(), NO_GROUP, "{loss}");
        assert!(main.info("cmdstat_xreadgroup").ends_with("failed_calls=1"));
    }
}

#[test]
fn a_plain_reader_outlasts_its_stream_and_keeps_its_position() {
    let (_site, mut main, mut reader) = blocked_in("XADD s 5 f v\nXREAD BLOCK 0 STREAMS s $");
    main.expect("DEL s", "1");
    add(&mut main, 4);
    add(&mut main, 6);
    assert_eq!([reader.hear(), reader.hear()], ["'5-0'", &entry(6)]);
}

#[test]
fn a_claiming_reader_wakes_when_an_entry_has_been_idle_long_enough() {
    let (site, mut main, mut reader) = blocked_in(TAKE);
    let [mut rescuer] = site.clients();
    main.block(&mut rescuer, "XREADGROUP GROUP g r BLOCK 0 CLAIM 20 STREAMS s >");
    add(&mut main, 1);
    assert_eq!(reader.hear(), entry(1));
    assert!(rescuer.hear().starts_with("[['s', [['1-0', ['f', 'v'], "));
    main.expect("XPENDING s g", "[1, '1-0', '1-0', [['r', '1']]]");
}

#[test]
fn client_unblock_ends_a_wait_before_the_next_entry() {
    let refused = "-UNBLOCKED client unblocked via CLIENT UNBLOCK";
    for (how, reply) in [("", "*-1"), ("TIMEOUT", "*-1"), ("ERROR", refused)] {
        for read in [TAKE, "XREAD BLOCK 0 STREAMS s $"] {
            let (_site, mut main, mut reader) = blocked_in(&format!("CLIENT ID\n{read}"));
            let unblock = format!("CLIENT UNBLOCK {} {how}", reader.hear());
            main.expect(&format!("{unblock}\n{unblock}\nXADD s 1 f v"), "1; 0; '1-0'");
            assert_eq!(reader.hear(), reply);
            // The unblocking must not linger into the next wait.
            main.block(&mut reader, "XREAD BLOCK 0 STREAMS s $");
            add(&mut main, 2);
            assert_eq!(reader.hear(), entry(2));
            main.expect("XPENDING s g", NOTHING_PENDING);
        }
    }
}

#[test]
fn a_reader_that_has_been_served_is_no_longer_blocked() {
    let (_site, mut main, mut reader) = blocked_in(&format!("CLIENT ID\n{TAKE}"));
    main.expect(&format!("XADD s 1 f v\nCLIENT UNBLOCK {}", reader.hear()), "'1-0'; 0");
    assert_eq!(reader.hear(), entry(1));
}
