//! Past a limit, a client gets an error and loses its connection, and nobody else is affected.

use crate::fixture::{Site, eventually};

const SMALL: [&str; 2] = ["--max-request-size", "100000"];
const OVERRUN: &str = "-ERR Protocol error: too much sent ahead of the replies";

#[test]
fn a_malformed_or_oversized_request_ends_its_connection() {
    let site = Site::new(&[]);
    for (request, why) in [
        ("*x\r\n", "invalid multibulk length"),
        ("*1048577\r\n", "invalid multibulk length"),
        ("*99999999999999999999\r\n", "invalid multibulk length"),
        (&format!("*{}", "1".repeat(100)), "invalid multibulk length"),
        ("*1\r\n:1\r\n", "expected '$', got ':'"),
        ("*1\r\n\r\n", "expected '$', got ' '"),
        ("*1\r\n$\r\n", "invalid bulk length"),
        ("*1\r\n$-1\r\n", "invalid bulk length"),
        ("*1\r\n$134217728\r\n", "invalid bulk length"),
        ("*1\r\n$9223372036854775807\r\n", "invalid bulk length"),
        ("*1\r\n$3\r\nPING\r\nFLUSHALL\r\n", "invalid bulk length"),
        ("ECHO 'a\r\nFLUSHALL\r\n", "unbalanced quotes in request"),
        (&"a".repeat(65537), "too big inline request"),
    ] {
        let [mut client] = site.clients();
        client.send_raw(format!("PING\r\n{request}").as_bytes()).unwrap();
        assert_eq!(client.hear(), "+PONG");
        client.expect_last_words(&format!("-ERR Protocol error: {why}"));
    }
    let [mut client] = site.clients();
    assert!(!client.ask("INFO commandstats").contains("flushall"));
}

#[test]
fn the_size_limit_counts_all_of_a_request() {
    let site = Site::new(&SMALL);
    let [mut client] = site.clients();
    let half = "v".repeat(60_000);
    client.expect(&format!("XADD s 1 f {half}\nXADD s 2 f {half}"), "'1-0'; '2-0'");
    client.tell(&format!("XADD s 3 f {half} g {half}"));
    client.expect_last_words("-ERR Protocol error: invalid bulk length");
}

#[test]
fn a_transaction_and_the_watches_are_bounded_too() {
    let site = Site::new(&SMALL);
    let [mut queuer, mut watcher, mut client] = site.clients();
    let half = "v".repeat(60_000);
    queuer.expect(&format!("MULTI\nXADD s 1 f {half}"), "+OK; +QUEUED");
    queuer.tell(&format!("XADD s 2 f {half}\nEXEC"));
    queuer.expect_last_words("-ERR a transaction may take at most 100000 bytes");
    watcher.expect(&format!("WATCH a{half}"), "+OK");
    watcher.tell(&format!("WATCH b{half}"));
    watcher.expect_last_words("-ERR too many keys are watched");
    client.expect("DBSIZE", "0");
}

#[test]
fn a_blocked_client_cannot_send_without_end() {
    let site = Site::new(&SMALL);
    let [mut client] = site.clients();
    client.tell(&format!("XREAD BLOCK 0 STREAMS s $\n{}", "PING\n".repeat(8000)));
    assert_eq!(client.hear(), "*-1");
    client.expect_last_words(OVERRUN);
}

#[test]
fn the_error_for_sending_too_far_ahead_never_lands_inside_a_reply() {
    let site = Site::new(&SMALL);
    let [mut client, mut onlooker] = site.clients();
    client.expect(&format!("XADD s 1 f {}", "v".repeat(50_000)), "'1-0'");
    // The reply is far more than the sockets hold.
    client.tell(&format!("XREAD STREAMS {}{}", "s ".repeat(800), "0 ".repeat(800)));
    client.send_raw(&b"PING\n".repeat(200_000)).unwrap();
    eventually(|| onlooker.info("total_net_input_bytes").parse::<u64>().unwrap() > 1_000_000);
    let reply = client.receive();
    assert!(reply.items().len() == 800 && reply.items().iter().all(|s| *s == reply.items()[0]));
    client.expect_last_words(OVERRUN);
}

#[test]
fn a_client_beyond_the_limit_is_turned_away_until_another_leaves() {
    let site = Site::new(&["--max-connections", "2"]);
    let [mut first, second, mut third] = site.clients();
    third.expect_last_words("-ERR max number of clients reached");
    assert_eq!([first.info("rejected_connections"), first.info("maxclients")], ["1", "2"]);
    drop(second);
    first.await_info("connected_clients", 1);
    let [mut fourth] = site.clients();
    fourth.expect("PING", "+PONG");
}

#[test]
fn a_huge_count_reserves_nothing() {
    let site = Site::new(&[]);
    let [mut client] = site.clients();
    client.ask("XADD s 1 f v\nXGROUP CREATE s g 0");
    for command in [
        "XRANGE s - + COUNT 9223372036854775807",
        "XREVRANGE s + - COUNT 9223372036854775807",
        "XREAD COUNT 9223372036854775807 STREAMS s 0",
        "XREADGROUP GROUP g c COUNT 9223372036854775807 STREAMS s >",
        "XREADGROUP GROUP g c COUNT 9223372036854775807 STREAMS s 0",
        "XPENDING s g - + 9223372036854775807",
        "XAUTOCLAIM s g c 0 0 COUNT 100000000000000",
        "XINFO STREAM s FULL COUNT 9223372036854775807",
    ] {
        assert!(client.ask(command).contains("['1-0', "), "{command}");
    }
    client.expect("SCAN 0 COUNT 9223372036854775807", "['0', ['s']]");
}
