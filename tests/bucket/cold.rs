//! Commands on entries that are only in the bucket.

use crate::common::eventually;
use crate::process::Process;
use crate::resp::{Client, Value};
use crate::{Site, call, fill, size};

/// A server that has just started, and whose 6,000 entries are nearly all cold.
fn tiered(site: &Site, flags: &str) -> (Process, Client) {
    let (mut server, mut client) =
        site.serve(&format!("--dir data --remote REMOTE --local-bytes 0 {flags}"));
    fill(&mut client, 1..=6000);
    eventually(|| size(&site.path("data/segments")) < 300 << 10);
    server.terminate();
    server.restart();
    let client = Client::connect(server.address()).unwrap();
    (server, client)
}

#[test]
fn every_command_gives_what_it_would_without_a_bucket() {
    let site = Site::new();
    let (_tiered, mut cold) = tiered(&site, "--remote-cache 0 --block-cache 0 --index-cache 0");
    site.ok("backup --dir data plain");
    let (_plain, mut local) = site.serve("--dir plain");
    let script = "XRANGE s 100 + COUNT 3; XREVRANGE s 900 - COUNT 400; XRANGE s - +; XREAD COUNT 2 STREAMS s 1500; \
        XREAD BLOCK 9 COUNT 400 STREAMS s 2000; XGROUP CREATE s g 700; XREADGROUP GROUP g c COUNT 500 STREAMS s >; XINFO STREAM s; \
        XINFO GROUPS s; XREADGROUP GROUP g c COUNT 2 STREAMS s 800; XCLAIM s g d 0 750 1100; XAUTOCLAIM s g e 0 1000 COUNT 3; XDEL s 2500 2501; \
        XACKDEL s g IDS 1 900; STREAMLOG GROUPS s; XTRIM s MINID 333; XADD s MINID 555 7000 n 1; \
        MULTI; XADD s 7001 n 1; XRANGE s 3000 3400; XDEL s 4000; XREADGROUP GROUP g c COUNT 300 STREAMS s >; EXEC; \
        MULTI; CLIENT SETNAME a; XREVRANGE s 5000 - COUNT 2; SUBSCRIBE news; EXEC; UNSUBSCRIBE; XLEN s";
    for line in script.split("; ") {
        let reply = call(&mut cold, line);
        assert!(
            reply == call(&mut local, line) && !matches!(reply, Value::Error(_)),
            "{line}: {:.300}",
            format!("{reply:?}")
        );
    }
    assert!(call(&mut cold, "INFO commandstats").text().contains("cmdstat_xdel:calls=2,"));
}

#[test]
fn a_transaction_reads_much_more_than_the_cache_holds() {
    let site = Site::new();
    let (_server, mut client) = tiered(&site, "--remote-cache 512KiB");
    let replies = ["XGROUP CREATE s g 0", "MULTI", "XREADGROUP GROUP g c STREAMS s >", "EXEC"]
        .map(|line| call(&mut client, line));
    assert_eq!(replies[3].items()[0].items()[0].items()[1].items().len(), 6000);
}

#[test]
fn retention_trims_cold_entries_and_meanwhile_waits_for_no_bucket() {
    let site = Site::new();
    let (_server, mut client) = tiered(&site, "");
    site.signal("STOP");
    for line in [
        "STREAMLOG RETENTION s MAXBYTES 3000000",
        "XADD t 1 n 1",
        "XADD t 2 n 2",
        "STREAMLOG RETENTION t MAXLEN 1",
    ] {
        call(&mut client, line);
    }
    eventually(|| call(&mut client, "XLEN t").integer() == 1);
    assert!(call(&mut client, "INFO persistence").text().contains("background_errors:0"));
    site.signal("CONT");
    eventually(|| call(&mut client, "XLEN s").integer() == 2997);
}

#[test]
fn a_frozen_bucket_holds_up_only_the_cold_reads() {
    let site = Site::new();
    let (server, mut client) = tiered(&site, "--threads 1");
    let connect = |lines: &[&str]| {
        let mut client = Client::connect(server.address()).unwrap();
        let (last, first) = lines.split_last().unwrap();
        first.iter().for_each(|line| drop(call(&mut client, line)));
        client.send(&Vec::from_iter(last.split(' ')));
        client
    };
    let woken = connect(&[
        "XGROUP CREATE s rewound $",
        "XREADGROUP GROUP rewound c BLOCK 0 COUNT 1 STREAMS s >",
    ]);
    eventually(|| call(&mut client, "INFO clients").text().contains("blocked_clients:1"));
    site.signal("STOP");
    let mut waiting = [
        woken,
        connect(&["XRANGE s 100 100"]),
        connect(&["XGROUP CREATE s g 2000", "XREADGROUP GROUP g c COUNT 1 STREAMS s >"]),
        connect(&["MULTI", "XADD t * n 1", "XRANGE s 4000 4000", "EXEC"]),
    ];
    call(&mut client, "XGROUP SETID s rewound 3000");
    for n in 7000..7500 {
        assert_eq!(call(&mut client, &format!("XADD s {n} n {n:02000}")).text(), format!("{n}-0"));
    }
    assert_eq!(call(&mut client, "XREAD BLOCK 50 STREAMS s $"), Value::NilArray);
    assert!(call(&mut client, "STREAMLOG WAITREMOTE 50").text().contains("not confirmed"));
    assert!(call(&mut client, "INFO persistence").text().contains("remote_commits_behind:50"));
    // Had they held all this up, it would have gone on only when their requests had failed.
    site.signal("CONT");
    for (client, id) in waiting.iter_mut().zip(["3001-0", "100-0", "2001-0", "4000-0"]) {
        assert!(format!("{:?}", client.receive()).contains(id), "{id}");
    }
    assert_eq!(call(&mut client, "STREAMLOG WAITREMOTE 60000"), Value::simple("OK"));
    assert_eq!(call(&mut client, "XLEN t").integer(), 1);
}

#[test]
fn with_the_bucket_gone_cold_reads_fail_clearly_and_the_metrics_tell() {
    let mut site = Site::new();
    let (mut server, mut client) = tiered(&site, "--metrics 127.0.0.1:0");
    site.minio.process.kill().unwrap();
    assert!(
        call(&mut client, "XRANGE s 100 100")
            .text()
            .starts_with("ERR cannot read s3://backups/shop/orders/data/")
    );
    let replies =
        ["MULTI", "XADD t * n 1", "XRANGE s 4000 4000", "EXEC", "XLEN t", "XADD s 7000 n 1"]
            .map(|line| call(&mut client, line));
    assert!(
        replies[3].text().starts_with("EXECABORT")
            && replies[4].integer() == 0
            && replies[5].text() == "7000-0"
    );
    let url = server
        .logged()
        .split_whitespace()
        .find(|word| word.ends_with("/metrics"))
        .unwrap()
        .to_owned();
    eventually(|| {
        let page = std::process::Command::new("curl")
            .args(["-s", "--noproxy", "*", &url])
            .output()
            .unwrap()
            .stdout;
        [
            "streamlog_remote_failing 1",
            "streamlog_remote_commits_behind 1",
            "streamlog_remote_fenced 0",
            "streamlog_remote_lag_seconds ",
        ]
        .iter()
        .all(|line| str::from_utf8(&page).unwrap().contains(line))
    });
    assert!(site.ok("info --dir data").contains("is 1 commit behind"));
    server.terminate();
}
