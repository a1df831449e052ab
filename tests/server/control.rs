//! CLIENT KILL and PAUSE, SLOWLOG, and what is logged.

use crate::fixture::{Embedded, Site};
use crate::resp::Value;

#[test]
fn a_killed_client_is_gone_and_its_blocked_read_takes_nothing() {
    let server = Embedded::new();
    let [mut admin, mut reader, mut idle] = server.clients();
    admin.ask("XGROUP CREATE s g 0 MKSTREAM");
    let id = reader.call(&["CLIENT", "ID"]).integer();
    admin.block(&mut reader, "XREADGROUP GROUP g c BLOCK 0 STREAMS s >");
    admin.expect(&format!("CLIENT KILL ID {id}\nXADD s 1 f v\nCLIENT KILL ID {id}"), "1; '1-0'; 0");
    assert!(!reader.has_reply());
    assert_eq!(server.store.stream("s").group("g").info().unwrap().pending, 0);

    let line = idle.call(&["CLIENT", "INFO"]).text();
    let address = line.split(' ').find_map(|field| field.strip_prefix("addr=")).unwrap();
    admin.expect("CLIENT KILL MAXAGE 1000\nCLIENT KILL TYPE pubsub", "0; 0");
    admin.expect(
        &format!("CLIENT KILL {address}\nCLIENT KILL {address}"),
        "+OK; -ERR No such client",
    );
    admin.expect("CLIENT KILL ID 0", "-ERR client-id should be greater than 0");
    admin.expect("CLIENT KILL USER nobody", "-ERR No such user 'nobody'");
    admin.expect("CLIENT KILL USER default\nCLIENT KILL USER default SKIPME no", "0; 1");
    assert!(!idle.has_reply() && !admin.has_reply());
}

#[test]
fn a_pause_of_writes_lets_reads_through_and_keeps_each_clients_order() {
    let server = Embedded::new();
    let [mut admin, mut writer, mut committer, mut leaver] = server.clients();
    committer.expect("MULTI\nXADD t 1 f v", "+OK; +QUEUED");
    admin.expect("CLIENT PAUSE 1000000 WRITE\nCLIENT PAUSE 0 WRITE", "+OK; +OK");
    writer.tell("XLEN s\nXADD s 1 f v\nXLEN s");
    committer.tell("EXEC");
    leaver.tell("XADD left 1 f v");
    drop(leaver);
    assert_eq!(writer.hear(), "0");
    admin.await_info("connected_clients", 3);
    admin.expect("DBSIZE\nCLIENT UNPAUSE", "0; +OK");
    assert_eq!([writer.hear(), writer.hear(), committer.hear()], ["'1-0'", "1", "['1-0']"]);
    admin.expect("DBSIZE\nCLIENT PAUSE 20\nPING", "2; +OK; +PONG");
    admin.expect(
        "CLIENT PAUSE -1\nCLIENT PAUSE 1 x",
        "-ERR timeout is negative; -ERR CLIENT PAUSE mode must be WRITE or ALL",
    );
    admin.expect("CLIENT PAUSE 9000000000000000000 WRITE\nCLIENT UNPAUSE", "+OK; +OK");
}

#[test]
fn the_slow_log_keeps_excerpts_and_no_password() {
    let server = Embedded::new();
    let [mut client] = server.clients();
    client.ask("CONFIG SET slowlog-log-slower-than 0 slowlog-max-len 4\nAUTH default secret\nHELLO 2 AUTH default secret SETNAME n");
    client.ask(&format!("ECHO {}\nEXISTS{}", "x".repeat(200), " k".repeat(40)));
    let log = client.call(&["SLOWLOG", "GET", "-1"]);
    let words = Vec::from_iter(
        log.items()
            .iter()
            .map(|row| Vec::from_iter(row.items()[3].items().iter().map(Value::text)).join(" ")),
    );
    assert_eq!(
        words,
        [
            format!("EXISTS{} ... (10 more arguments)", " k".repeat(30)),
            format!("ECHO {}... (72 more bytes)", "x".repeat(128)),
            "HELLO 2 AUTH (redacted) (redacted) SETNAME n".into(),
            "AUTH (redacted) (redacted)".into(),
        ]
    );
    client.expect(
        "CONFIG SET slowlog-log-slower-than -1\nSLOWLOG LEN\nSLOWLOG RESET\nSLOWLOG GET",
        "+OK; 4; +OK; []",
    );
    assert!(
        client
            .ask("CONFIG SET slowlog-max-len 9 slowlog-log-slower-than -2")
            .contains("between -1 and")
    );
    client.expect("CONFIG GET slowlog-max-len", "['slowlog-max-len', '4']");
    #[cfg(target_os = "linux")]
    assert!(client.info("used_cpu_user").parse::<f64>().is_ok());
}

#[test]
fn the_log_tells_of_a_new_store_of_failed_logins_and_of_what_is_destroyed() {
    let mut site = Site::new(&[]);
    let [mut client] = site.clients();
    client.ask("AUTH \"mal\\nlory\" secret\nXADD s 1 f v\nSTREAMLOG RETENTION s");
    client.ask(&"XTRIM s MAXLEN 5\n".repeat(25));
    client.ask("MULTI\nDEL discarded\nDISCARD\nMULTI\nDEL s\nEXEC\nFLUSHALL\nFLUSHALL nonsense");
    let log = site.process.signal("TERM").1;
    let lines = |text: &str| Vec::from_iter(log.lines().filter(|line| line.contains(text)));
    assert_eq!(lines("created a new, empty store").len(), 1);
    assert!(
        lines("a login failed")[0].contains(r#"user="mal\nlory" address=127.0.0.1:"#)
            && !log.contains("secret"),
        "{log}"
    );
    let destructive = lines("destructive command user=\"default\" address=127.0.0.1:");
    let requests =
        Vec::from_iter(destructive.iter().map(|line| line.split_once("request=").unwrap().1));
    assert_eq!(requests[19..], ["\"XTRIM s MAXLEN 5\"", "\"DEL s\"", "\"FLUSHALL\""]);
    assert!(lines("were not logged")[0].ends_with("command=xtrim count=5"), "{log}");
    site.process.restart();
    assert!(!site.process.logged().contains("created"));
}
