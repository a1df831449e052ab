//! `info`, backups, metrics, and what all commands have in common.

use crate::Site;
use crate::process::Process;
use crate::resp::{Client, Value};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::{fs, os};

const SCRIPT: &str = "XADD orders 1710000000000-0 f v\nXADD orders 1710000001500-0 f v\n\
    XGROUP CREATE orders billing 0\nXREADGROUP GROUP billing c COUNT 1 STREAMS orders >\n\
    XADD \"\\x1b[2J\\n\" 18446744073709551615-0 f v\nXGROUP CREATE empty \"a\\\"\\\\\\t\" 0 MKSTREAM";
const READERS: [&str; 5] = [
    "info --dir data",
    "export --dir data orders",
    "backup --dir data copy",
    "verify --dir data",
    "exec --dir data XLEN s",
];

fn filled() -> Site {
    let site = Site::new();
    site.feed("exec --dir data", SCRIPT).output();
    site
}

#[test]
fn every_command_has_help_with_an_example() {
    let site = Site::new();
    let help = site.run("--help").output();
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names: Vec<_> = listed
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
        .collect();
    assert_eq!(names.len(), 12);
    for name in names {
        let first = match name {
            "restore" => "--from",
            "cluster" => "status",
            _ => "--dir data",
        };
        assert!(
            site.run(&format!("{name} --help"))
                .output()
                .contains(&format!("  streamlog {name} {first}"))
        );
    }
}

#[test]
fn commands_that_only_read_create_nothing() {
    let site = Site::new();
    READERS.iter().for_each(|args| site.run(args).fails_with("there is no store at"));
    site.feed("exec --dir data", "PING\nXLEN s").fails_with("there is no store at");
    assert_eq!(fs::read_dir(site.path("")).unwrap().count(), 0);

    fs::create_dir(site.path("data")).unwrap();
    READERS[..4].iter().for_each(|args| site.run(args).fails_with("there is no store at"));
    assert_eq!(site.run(READERS[4]).output(), "0\n");
    assert_eq!(fs::read_dir(site.path("data")).unwrap().count(), 0);
    assert_eq!(site.feed("exec --dir new", "XLEN s\nXADD s 1 f v\nXLEN s").output(), "0\n1-0\n1\n");
}

#[test]
fn a_served_store_can_be_read_and_a_writer_hears_which_process_holds_it() {
    let site = filled();
    let server = Process::start(&site.path("data"), &[]);
    READERS[..4].iter().for_each(|args| drop(site.run(args).output()));
    for args in [READERS[4], "repair --dir data --into new"] {
        site.run(args).fails_with(&format!("process {} (streamlog)", server.id()));
    }
}

#[test]
fn info_shows_times_and_lag_and_escapes_names() {
    let site = filled();
    let shown = site.run("info --dir data").output();
    let lines: Vec<_> =
        shown.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(lines[0], "STREAM LENGTH FIRST LAST SIZE SCHEDULED");
    assert!(lines[1].starts_with(r"\u{1b}[2J\n 1 18446744073709551615-0"), "{shown}");
    assert_eq!(lines[2], "empty 0 - - 0 B 0");
    assert!(lines[3].starts_with("orders 2 2024-03-09T16:00:00.000Z 2024-03-09T16:00:01.500Z"));
    assert_eq!(lines[6], r#"empty a"\\t 0 0 0 - - 0 0 0"#);
    assert!(lines[7].starts_with("orders billing 1 1 1 ") && lines[7].contains("year"));
    assert!(lines[9].starts_with("3 streams, ") && lines[9].ends_with("MiB on disk"));

    let json: serde_json::Value =
        serde_json::from_str(&site.run("info --dir data orders --json").output()).unwrap();
    let [stream] = &json["streams"].as_array().unwrap()[..] else { panic!("{json}") };
    assert!(
        stream["length"] == 2
            && stream["last_id"] == "1710000001500-0"
            && stream["groups"][0]["backlog"] == 1
    );
    site.run("info --dir data missing").fails_with("there is no stream");
}

#[test]
fn a_backup_opens_as_a_store_and_replaces_nothing() {
    let site = filled();
    site.run("backup --dir data copy").output();
    assert_eq!(
        site.run("export --dir copy orders").output(),
        site.run("export --dir data orders").output()
    );
    site.run("backup --dir data copy").fails_with("it must be new or empty");
    fs::write(site.path("copy/UNFINISHED"), "").unwrap();
    site.run("info --dir copy").fails_with("unfinished copy");
}

#[test]
fn a_server_backs_up_only_under_its_backup_dir() {
    let site = filled();
    let ask = |server: &Process, commands: &[&[&str]]| {
        let replies = Client::connect(server.address()).unwrap().pipeline(commands);
        format!("{replies:?}")
    };
    let server = Process::start(&site.path("data"), &[]);
    assert!(ask(&server, &[&["STREAMLOG", "BACKUP", "a"]]).contains("--backup-dir"));
    drop(server);

    site.run("serve --dir data --port 0 --backup-dir data/inside").fails_with("outside the store");
    let server = Process::start(
        &site.path("data"),
        &["--backup-dir", site.path("backups").to_str().unwrap()],
    );
    let (add, backup) = (["XADD", "orders", "*", "f", "v"], ["STREAMLOG", "BACKUP", "day-1.a"]);
    let replies = Client::connect(server.address()).unwrap().pipeline(&[&add[..], &backup, &add]);
    assert!(
        matches!(&replies[..], [Value::Bulk(_), Value::Simple(_), Value::Bulk(_)]),
        "{replies:?}"
    );
    assert!(ask(&server, &[&backup]).contains("exists"));
    assert_eq!(site.run("exec --dir backups/day-1.a XLEN orders").output(), "3\n");

    fs::create_dir(site.path("elsewhere")).unwrap();
    os::unix::fs::symlink(site.path("elsewhere"), site.path("backups/link")).unwrap();
    for name in [
        "link",
        "../elsewhere",
        site.path("elsewhere").to_str().unwrap(),
        "",
        ".",
        "..",
        "a/b",
        "a\0",
    ] {
        assert!(ask(&server, &[&["STREAMLOG", "BACKUP", name]]).contains("ERR"), "{name}");
    }
    assert!(
        ask(&server, &[&["MULTI"], &["STREAMLOG", "BACKUP", "b"], &["EXEC"]]).contains("EXECABORT")
    );
    let count = |name: &str| fs::read_dir(site.path(name)).unwrap().count();
    assert_eq!((count("elsewhere"), count("backups")), (0, 2));
}

#[test]
fn a_server_exports_metrics_and_logs_its_recovery() {
    let site = filled();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut server = Process::start(&site.path("data"), &["--metrics", &port.to_string()]);
    let get = |path: &str| {
        let (mut socket, mut page) =
            (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        write!(socket, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        socket.read_to_string(&mut page).map(|_| page).unwrap()
    };
    Client::connect(server.address()).unwrap().call(&["XADD", "orders", "*", "f", "v"]);
    let page = get("/metrics");
    for line in [
        "streamlog_commits_total 1\n",
        "streamlog_failed 0\n",
        "streamlog_stream_length{stream=\"orders\"} 3.0\n",
        "streamlog_group_backlog{stream=\"orders\",group=\"billing\"} 2.0\n",
        r#"streamlog_group_pending{stream="empty",group="a\"\\\\\\t"} 0.0"#,
    ] {
        assert!(page.starts_with("HTTP/1.1 200") && page.contains(line), "no {line} in {page}");
    }
    assert!(get("/").starts_with("HTTP/1.1 404"));
    server.restart();
    assert!(server.signal("TERM").1.contains("recovered from the journal"));
}

#[test]
fn restore_checks_the_backup_and_never_replaces_a_store() {
    let site = Site::new();
    let store = site.store();
    store.stream("s").append_many((0..500).map(|n| [("n", format!("{n:0100}"))])).unwrap();
    store.checkpoint().unwrap();
    site.run("backup --dir data monday").output();
    site.run("restore --from monday --into data").fails_with("holds a store already");
    site.run("restore --from nowhere --into new").fails_with("there is no store");
    site.run("restore --from monday --into new").output();
    let restored = streamlog::Store::open(site.path("new")).unwrap();
    assert_eq!((restored.id(), restored.stream("s").len().unwrap()), (store.id(), 500));

    let segment = site.path("monday/segments/00/0000000000000001.seg");
    let mut bytes = std::fs::read(&segment).unwrap();
    bytes[1000] ^= 1;
    std::fs::write(segment, bytes).unwrap();
    site.run("restore --from monday --into bad").fails_with("monday/segments/00");
    site.run("info --dir bad").fails_with("unfinished");
}
