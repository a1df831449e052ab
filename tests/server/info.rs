//! INFO's values are true.

use crate::fixture::Site;

#[test]
fn info_has_redis_layout_and_names_the_server() {
    let mut site = Site::new(&[]);
    let [mut client] = site.clients();
    let info = client.call(&["INFO", "everything"]).text();
    let titles: Vec<_> = info.split("\r\n\r\n").map(|part| part.lines().next().unwrap()).collect();
    assert_eq!(
        titles.join(" "),
        "# Server # Clients # Memory # Persistence # Stats # Replication # CPU # Commandstats \
         # Errorstats # Cluster # Keyspace"
    );
    client.expect("INFO CLUSTER", r"'# Cluster\r\ncluster_enabled:0\r\n'");
    for (field, value) in [
        ("redis_version", "8.8.0"),
        ("streamlog_version", env!("CARGO_PKG_VERSION")),
        ("redis_mode", "standalone"),
        ("process_id", &site.process.id().to_string()),
        ("tcp_port", &site.process.address().port().to_string()),
        ("loading", "0"),
        ("role", "master"),
        ("durability", "always"),
    ] {
        assert_eq!(client.info(field), value);
    }
    let run_id = client.info("run_id");
    assert!(run_id.len() == 40 && run_id.bytes().all(|byte| byte.is_ascii_hexdigit()));
    assert_ne!(site.crash().info("run_id"), run_id);
}

#[test]
fn the_counters_count_until_they_are_reset() {
    let site = Site::new(&[]);
    let [mut client] = site.clients();
    client
        .ask("XADD a 1 f v\nXADD a 1 f v\nXADD a\nXADD b 1 f v\nEXPIRE b 1000\nXPENDING a g\nNOPE");
    assert_eq!(client.info("total_commands_processed"), "5");
    assert_eq!(client.info("total_error_replies"), "4");
    assert_eq!(client.info("errorstat_ERR"), "count=3");
    assert_eq!(client.info("errorstat_NOGROUP"), "count=1");
    let xadd = client.info("cmdstat_xadd");
    assert!(xadd.starts_with("calls=3,") && xadd.ends_with(",rejected_calls=1,failed_calls=1"));
    assert!(client.info("db0").starts_with("keys=2,expires=1,avg_ttl="));
    client.expect("CONFIG RESETSTAT", "+OK");
    assert_eq!(client.info("total_error_replies"), "0");
    assert!(!client.ask("INFO commandstats").contains("xadd"));
}

#[test]
fn the_clients_are_listed_with_what_they_are_doing() {
    let site = Site::new(&[]);
    let [mut main, mut reader] = site.clients();
    main.block(&mut reader, "CLIENT SETNAME reader\nWATCH s\nXREAD BLOCK 0 STREAMS s $");
    assert_eq!([main.info("connected_clients"), main.info("watching_clients")], ["2", "1"]);
    let list = main.call(&["CLIENT", "LIST"]).text();
    let line = list.lines().find(|line| line.contains(" name=reader ")).unwrap();
    assert!(line.contains(" flags=b ") && line.contains(" cmd=xread "), "{line}");
    drop(reader);
    main.await_info("connected_clients", 1);
    assert_eq!([main.info("blocked_clients"), main.info("watching_clients")], ["0", "0"]);
}
