//! The subcommands of STREAMLOG that make a stream a job queue.

use crate::fixture::{Site, eventually};

const READ: &str = "XREADGROUP GROUP g c STREAMS s >";

#[test]
fn a_plain_read_retries_in_order_of_key_through_a_kill_and_ends_in_a_dead_letter() {
    let mut site = Site::new(&[]);
    let [mut client] = site.clients();
    client.expect(
        "XGROUP CREATE s g 0 MKSTREAM\nSTREAMLOG DELIVERY s g\nSTREAMLOG DEADLETTER s g 2 dead",
        "+OK; $-1; +OK",
    );
    client.expect("STREAMLOG DELIVERY s g filter k 2 b a ORDERBY k BACKOFF 20 40", "+OK");
    client.ask("XADD s 1 k a\nXADD s 2 k x\nXADD s 3 k a");
    client.expect(READ, "[['s', [['1-0', ['k', 'a']]]]]");
    client.expect("STREAMLOG TOUCH s g c 1-0 3-0\nSTREAMLOG TOUCH s g other 1-0", "['1-0']; []");
    client.expect("XNACK s g FAIL IDS 1 1-0", "1");

    let mut client = site.crash();
    client.expect(
        "STREAMLOG DELIVERY s g",
        "['ackwait', $-1, 'backoff', [20, 40], 'orderby', 'k', 'filter', ['k', ['a', 'b']]]",
    );
    client.expect("XREADGROUP GROUP g c BLOCK 0 STREAMS s >", "[['s', [['1-0', ['k', 'a']]]]]");
    client.expect("STREAMLOG DELIVERY s g ACKWAIT 30 ORDERBY k", "+OK");
    client.expect(
        "XREADGROUP GROUP g c BLOCK 0 STREAMS s >\nXACK s g 3-0",
        "[['s', [['3-0', ['k', 'a']]]]]; 1",
    );
    client.expect("STREAMLOG PAUSE s g\nSTREAMLOG GROUPS s", "+OK; [['name', 'g', 'backlog', 0, 'pending', 0, 'scheduled', 0, 'waiting', 0, 'dead', 1, 'missed', 0, 'paused', 1]]");
    client.expect(
        &format!("STREAMLOG REDRIVE s g COUNT 5\n{READ}\nSTREAMLOG RESUME s g"),
        "1; *-1; +OK",
    );
    client.expect(
        &format!("STREAMLOG DELIVERY s g OFF\n{READ}"),
        "+OK; [['s', [['1-0', ['k', 'a']]]]]",
    );
}

#[test]
fn a_scheduled_entry_is_listed_cancelled_or_appended_and_a_feed_points_to_it() {
    let mut site = Site::new(&[]);
    let [mut client] = site.clients();
    client.expect("STREAMLOG FEED f MATCH s*", "+OK");
    let token = client.ask("STREAMLOG SCHEDULE s AT 99999999999999 n late");
    client.ask("MULTI\nSTREAMLOG SCHEDULE s IN 30 n soon\nEXEC");
    let mut client = site.crash();
    eventually(|| client.ask("XLEN s\nXLEN f") == "1; 1");
    client.expect(
        "STREAMLOG SCHEDULED s COUNT 5",
        &format!("[[{token}, 99999999999999, ['n', 'late']]]"),
    );
    let cancel = format!("STREAMLOG UNSCHEDULE s {}", token.trim_matches('\''));
    client.expect(&format!("{cancel}\n{cancel}\nSTREAMLOG SCHEDULED s\nDBSIZE"), "1; 0; []; 2");
    client.expect("STREAMLOG FEED f OFF\nXADD s2 1 n 1\nXLEN f", "+OK; '1-0'; 1");
}

#[test]
fn bad_arguments_are_named_and_change_nothing() {
    let site = Site::new(&[]);
    let [mut client] = site.clients();
    client.ask("XGROUP CREATE s g 0 MKSTREAM");
    for (command, cause) in [
        ("DELIVERY s g ACKWAIT 0", "at least 1 ms"),
        ("DELIVERY s g ACKWAIT 5 ACKWAIT 5", "syntax"),
        ("DELIVERY s g BACKOFF 9 1", "above the longest"),
        ("DELIVERY s g FILTER k 2 a", "fewer values"),
        ("DELIVERY s nobody ACKWAIT 5", "NOGROUP"),
        ("SCHEDULE t IN -1 f v", ">= 0"),
        ("SCHEDULE t ON 1 f v", "syntax"),
        ("SCHEDULE t IN 1 f v f", "number of arguments"),
        ("UNSCHEDULE s x", "no token"),
        ("SCHEDULED s COUNT 0", "positive"),
        ("REDRIVE s g", "no dead-letter rule"),
        ("TOUCH s g c x", "Invalid stream ID"),
        ("FEED t OFF", "no such key"),
        ("FEED t MATCH", "syntax"),
    ] {
        let reply = client.ask(&format!("STREAMLOG {command}"));
        assert!(reply.starts_with('-') && reply.contains(cause), "{command}: {reply}");
    }
    client.expect("STREAMLOG DELIVERY s g\nDBSIZE", "$-1; 1");
}

#[test]
fn waiting_entries_and_a_feeds_pattern_can_be_shown() {
    let server = crate::fixture::Embedded::new();
    let [mut client] = server.clients();
    client.ask("XADD s 1 k a\nXADD s 2 k a\nXGROUP CREATE s g 0\nSTREAMLOG DELIVERY s g ORDERBY k BACKOFF 50 50");
    client
        .ask("XREADGROUP GROUP g c STREAMS s >\nXNACK s g FAIL IDS 1 1\nSTREAMLOG FEED f MATCH s*");
    let due = server.store.now().as_millis() + 50;
    client.expect("STREAMLOG WAITING s g", &format!("[['1-0', {due}, 1], ['2-0', $-1, 0]]"));
    client.expect("STREAMLOG WAITING s g COUNT 1", &format!("[['1-0', {due}, 1]]"));
    client.expect("STREAMLOG FEEDRULE f\nSTREAMLOG FEEDRULE s", "'s*'; $-1");
}
