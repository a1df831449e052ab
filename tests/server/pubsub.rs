//! Pub/sub. The replies are those that Redis 8.8 gives.

use crate::fixture::Embedded;
use streamlog::Options;
use streamlog::server::ServerOptions;

#[test]
fn messages_reach_channels_patterns_and_shard_channels() {
    let server = Embedded::new();
    let [mut publisher, mut listener] = server.clients();
    listener.expect("SUBSCRIBE a\nPSUBSCRIBE a*\nSSUBSCRIBE a\nSUBSCRIBE a", "['subscribe', 'a', 1]; ['psubscribe', 'a*', 2]; ['ssubscribe', 'a', 1]; ['subscribe', 'a', 2]");
    listener.expect("PING", "['pong', '']");
    assert!(listener.ask("XLEN s").starts_with("-ERR Can't execute 'xlen': only"));
    publisher.expect("PUBLISH a hi\nSPUBLISH a ho\nPUBLISH b no", "2; 1; 0");
    assert_eq!(
        [(); 3].map(|()| listener.hear()),
        ["['message', 'a', 'hi']", "['pmessage', 'a*', 'a', 'hi']", "['smessage', 'a', 'ho']"]
    );
    publisher.expect("PUBSUB CHANNELS\nPUBSUB CHANNELS b*\nPUBSUB NUMSUB a z\nPUBSUB NUMPAT\nPUBSUB SHARDNUMSUB a", "['a']; []; ['a', 1, 'z', 0]; 1; ['a', 1]");
    assert!(publisher.ask("CLIENT LIST TYPE pubsub").contains("flags=P db=0 sub=1 psub=1 ssub=1"));
    listener.expect(
        "UNSUBSCRIBE\nUNSUBSCRIBE\nRESET\nPING\nSUBSCRIBE z",
        "['unsubscribe', 'a', 1]; ['unsubscribe', $-1, 1]; +RESET; +PONG; ['subscribe', 'z', 1]",
    );
    drop(listener);
    publisher.await_info("pubsub_channels", 0);
    publisher.expect("PUBLISH a hi\nSPUBLISH a ho", "0; 0");
}

#[test]
fn with_resp3_a_subscriber_runs_commands_and_hears_while_it_is_blocked() {
    let server = Embedded::new();
    let [mut publisher, mut listener] = server.clients();
    listener.ask("HELLO 3\nSUBSCRIBE a");
    listener.expect("PUBLISH a own", "1");
    assert_eq!(listener.hear(), ">['message', 'a', 'own']");
    publisher.block(&mut listener, "XREAD BLOCK 0 STREAMS s $");
    publisher.ask("PUBLISH a hi");
    assert_eq!(listener.hear(), ">['message', 'a', 'hi']");
    publisher.ask("XADD s 1 f v");
    assert!(listener.hear().contains("1-0"));
    listener.expect("PUBLISH a last\nUNSUBSCRIBE", "1; >['message', 'a', 'last']");
    assert_eq!(listener.hear(), ">['unsubscribe', 'a', 0]");
}

#[test]
fn a_message_never_announces_what_was_not_committed() {
    let server = Embedded::with(&Options::new().max_commit_size(4096), ServerOptions::new());
    let [mut publisher, mut listener] = server.clients();
    listener.ask("SUBSCRIBE a");
    let append = format!("XADD s * f {}\n", "x".repeat(3000));
    assert!(
        publisher
            .ask(&format!("MULTI\nPUBLISH a aborted\n{append}{append}EXEC"))
            .contains("-EXECABORT")
    );
    publisher.tell("XADD s 1 f v\nPUBLISH a added");
    assert_eq!(listener.hear(), "['message', 'a', 'added']");
    assert_eq!(server.after_power_cut().stream("s").len().unwrap(), 1);
}

#[test]
fn a_subscriber_that_does_not_read_is_dropped_and_holds_up_no_other() {
    let server = Embedded::new();
    let [mut publisher, mut slow, mut quick] = server.clients();
    slow.ask("SUBSCRIBE a");
    quick.ask("SUBSCRIBE a");
    let (message, mut sent) = ("x".repeat(1 << 20), 0);
    while publisher.call(&["PUBLISH", "a", &message]).integer() == 2 {
        assert_eq!(quick.receive().items()[2].text().len(), message.len());
        sent += 1;
        assert!(sent < 100);
    }
    assert!(sent >= 31);
    publisher.await_info("connected_clients", 2);
}
