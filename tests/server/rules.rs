//! The STREAMLOG command.

use crate::fixture::{Embedded, Site, eventually};

#[test]
fn a_retention_rule_is_shown_replaced_enforced_and_cleared_through_a_kill() {
    let mut site = Site::new(&[]);
    let [mut client] = site.clients();
    client.expect("XADD s 1 f v\nXADD s 2 f v\nXADD s 3 f v", "'1-0'; '2-0'; '3-0'");
    client.expect("XGROUP CREATE s g 1\nSTREAMLOG RETENTION s", "+OK; $-1");
    client.expect(
        "STREAMLOG RETENTION s MAXLEN 9\nstreamlog retention s acked maxbytes 99 maxage 5",
        "+OK; +OK",
    );
    eventually(|| client.ask("XLEN s") == "2");
    let mut client = site.crash();
    client.expect(
        "STREAMLOG RETENTION s",
        "['maxage', 5, 'maxbytes', 99, 'maxlen', $-1, 'acked', 1]",
    );
    client.expect("XLEN s\nXGROUP SETID s g 2", "2; +OK");
    eventually(|| client.ask("XLEN s") == "1");
    client.expect("STREAMLOG RETENTION s OFF\nSTREAMLOG RETENTION s", "+OK; $-1");
}

#[test]
fn flags_give_new_streams_a_rule() {
    let site =
        Site::new(&["--retention-max-age", "1h", "--retention-max-len", "1", "--retention-acked"]);
    let [mut client] = site.clients();
    client.ask("XADD s * f v\nXADD s * f v");
    client.expect(
        "STREAMLOG RETENTION s",
        "['maxage', 3600000, 'maxbytes', $-1, 'maxlen', 1, 'acked', 1]",
    );
    eventually(|| client.ask("XLEN s") == "1");
}

#[test]
fn an_unmodified_client_has_its_poison_entry_set_aside_on_every_path() {
    let mut site = Site::new(&[]);
    let [mut client] = site.clients();
    client.expect("XGROUP CREATE s g 0 MKSTREAM\nSTREAMLOG DEADLETTER s g 1 dead", "+OK; +OK");
    let paths = [
        ("XCLAIM s g c 0 1-0", "[]"),
        ("XAUTOCLAIM s g c 0 0", "['0-0', [], []]"),
        ("XREADGROUP GROUP g c CLAIM 0 STREAMS s >", "*-1"),
        ("XREADGROUP GROUP g c STREAMS s 0", "[['s', []]]"),
    ];
    for (n, (command, reply)) in (1..).zip(paths) {
        client.ask(&format!("XADD s {n} f v\nXREADGROUP GROUP g c STREAMS s >"));
        assert!(client.ask(command).starts_with(reply), "{command}");
        client = site.crash();
        client.expect("XLEN dead\nXPENDING s g - + 9", &format!("{n}; []"));
    }
    let fields = "['f', 'v', 'streamlog:stream', 's', 'streamlog:group', 'g', \
                  'streamlog:id', '4-0', 'streamlog:deliveries', '1']";
    assert!(client.ask("XREVRANGE dead + - COUNT 1").contains(fields));
    client.expect("STREAMLOG DEADLETTER s g", "['max', 1, 'target', 'dead']");
    client.expect("STREAMLOG DEADLETTER s g OFF\nSTREAMLOG DEADLETTER s g", "+OK; $-1");
}

#[test]
fn a_retired_consumers_entry_wakes_a_client_that_claims() {
    let server = Embedded::new();
    let [mut main, mut worker] = server.clients();
    main.ask("XADD s 1 f v\nXGROUP CREATE s g 0\nXREADGROUP GROUP g old STREAMS s >");
    main.block(&mut worker, "XREADGROUP GROUP g new BLOCK 0 CLAIM 60000 STREAMS s >");
    main.expect("STREAMLOG RETIRE s g old\nSTREAMLOG RETIRE s g old", "1; 0");
    assert!(worker.hear().starts_with("[['s', [['1-0', ['f', 'v']"));
}

#[test]
fn a_bad_rule_is_refused_with_its_cause_and_leaves_the_old_one() {
    let server = Embedded::new();
    let [mut client] = server.clients();
    client.ask("XGROUP CREATE s g 0 MKSTREAM\nSTREAMLOG RETENTION s MAXLEN 5");
    let cases = [
        ("RETENTION none", "no such key"),
        ("RETENTION none MAXLEN 1", "no such key"),
        ("RETENTION s ACKED", "needs a maximum age, size or length"),
        ("RETENTION s MAXAGE -1", "MAXAGE argument must be >= 0"),
        ("RETENTION s MAXBYTES 1k", "not an integer"),
        ("RETENTION s MAXLEN", "syntax error"),
        ("RETENTION s MAXLEN 1 MAXLEN 2", "syntax error"),
        ("RETENTION s OFF MAXLEN 1", "syntax error"),
        ("DEADLETTER s none 1 dead", "NOGROUP"),
        ("DEADLETTER s g 0 dead", "positive integer"),
        ("DEADLETTER s g 1 s", "its own dead-letter target"),
        ("DEADLETTER s g 1", "Try STREAMLOG HELP"),
        ("NONSENSE", "Try STREAMLOG HELP"),
    ];
    for (arguments, cause) in cases {
        let reply = client.ask(&format!("STREAMLOG {arguments}"));
        assert!(reply.starts_with('-') && reply.contains(cause), "{arguments}: {reply}");
    }
    assert!(client.ask("STREAMLOG RETENTION s").contains("'maxlen', 5"));
    assert!(client.ask("STREAMLOG HELP").contains("DEADLETTER key group [OFF|max target]"));
}
