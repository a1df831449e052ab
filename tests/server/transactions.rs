//! MULTI, EXEC and WATCH.

use crate::fixture::{Embedded, Site, eventually};
use crate::resp::Value;
use std::thread;

const ADD_TO_BOTH: &str = "MULTI\nXADD a * f v\nXADD b * f v\nEXEC\n";

#[test]
fn a_command_that_fails_leaves_the_others_standing() {
    let mut site = Site::new(&[]);
    let [mut client] = site.clients();
    client.expect(
        "MULTI\nXADD s 1 f v\nXADD s 0 f v\nXRANGE s - +\nXADD s 2 f v\nEXEC",
        "+OK; +QUEUED; +QUEUED; +QUEUED; +QUEUED; ['1-0', \
         -ERR The ID specified in XADD must be greater than 0-0, [['1-0', ['f', 'v']]], '2-0']",
    );
    site.crash().expect("XLEN s", "2");
}

#[test]
fn a_transaction_that_is_refused_or_dropped_does_nothing() {
    let server = Embedded::new();
    let [mut client] = server.clients();
    let aborted = "-EXECABORT Transaction discarded because of previous errors.";
    let no_multi = "-ERR EXEC without MULTI";
    for (spoiler, reply, outcome) in [
        ("XLEN", "-ERR wrong number of arguments for 'xlen' command", aborted),
        ("NOPE", "-ERR unknown command 'NOPE'", aborted),
        ("DISCARD", "+OK", no_multi),
        ("RESET", "+RESET", no_multi),
    ] {
        client.expect("MULTI\nXADD s 1 f v", "+OK; +QUEUED");
        client.expect(&format!("{spoiler}\nEXEC\nDBSIZE"), &format!("{reply}; {outcome}; 0"));
    }
}

#[test]
fn any_change_to_a_watched_stream_stops_the_transaction() {
    let server = Embedded::new();
    let [mut client, mut other] = server.clients();
    for (change, outcome) in [
        ("XADD s * f v", "*-1"),
        ("XDEL s 1", "*-1"),
        ("DEL s", "*-1"),
        ("RENAME s t", "*-1"),
        ("EXPIRE s 100", "*-1"),
        ("FLUSHALL", "*-1"),
        ("XADD absent * f v\nDEL absent", "*-1"),
        ("XLEN s\nXDEL s 9\nXADD other * f v", "[+PONG]"),
    ] {
        client.expect("FLUSHALL\nXADD s 1 f v\nWATCH s absent", "+OK; '1-0'; +OK");
        other.ask(change);
        assert_eq!(client.ask("MULTI\nPING\nEXEC"), format!("+OK; +QUEUED; {outcome}"), "{change}");
    }
}

#[test]
fn expiry_counts_as_a_change() {
    let server = Embedded::new();
    let [mut client] = server.clients();
    client.expect("XADD s 1 f v\nEXPIRE s 100\nWATCH s", "'1-0'; 1; +OK");
    let later = server.machine.now().saturating_add(std::time::Duration::from_secs(101));
    server.machine.set_time(later);
    client.expect("MULTI\nEXEC", "+OK; *-1");
}

#[test]
fn a_watch_ends_with_unwatch_and_with_its_transaction() {
    let server = Embedded::new();
    let [mut client] = server.clients();
    for ending in ["UNWATCH", "MULTI\nEXEC", "MULTI\nDISCARD", "RESET"] {
        client.ask(&format!("WATCH s\n{ending}\nXADD s * f v"));
        client.expect("MULTI\nEXEC", "+OK; []");
    }
}

#[test]
fn nobody_sees_half_of_a_transaction_even_after_a_kill() {
    let mut site = Site::new(&[]);
    for round in 1..=3 {
        let [mut writer, mut reader] = site.clients();
        let writing = thread::spawn(move || {
            let mut committed = 0;
            while writer.send_raw(ADD_TO_BOTH.as_bytes()).is_ok()
                && (0..4).all(|_| writer.try_receive().is_ok())
            {
                committed += 1;
            }
            committed
        });
        let lengths = |reader: &mut crate::resp::Client| {
            let replies =
                reader.pipeline(&[&["MULTI"][..], &["XLEN", "a"], &["XLEN", "b"], &["EXEC"]]);
            let [Value::Integer(a), Value::Integer(b)] = *replies[3].items() else { panic!() };
            assert_eq!(a, b);
            a
        };
        eventually(|| lengths(&mut reader) >= 20 * round);
        let mut reader = site.crash();
        assert!(lengths(&mut reader) >= writing.join().unwrap().max(20 * round));
    }
}

#[test]
fn a_transaction_is_whole_or_absent_wherever_the_power_fails() {
    let value = "v".repeat(2000);
    let mut outcomes = std::collections::BTreeSet::new();
    for calls in 0..12 {
        let server = Embedded::new();
        let [mut client] = server.clients();
        client.ask(&format!("MULTI\nXADD a 1 f {value}\nXADD b 1 f {value}"));
        server.machine.halt_at(server.machine.calls() + calls);
        let is_confirmed = client.ask("EXEC") == "['1-0', '1-0']";
        for _ in 0..5 {
            let store = server.after_power_cut();
            let lengths = ["a", "b"].map(|name| store.stream(name).len().unwrap());
            assert!(lengths == [1, 1] || lengths == [0, 0] && !is_confirmed, "{calls}");
            outcomes.insert(lengths);
        }
    }
    assert_eq!(outcomes.len(), 2);
}
