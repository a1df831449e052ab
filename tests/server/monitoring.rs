//! The metrics of the service, and its health checks.

use crate::fixture::Site;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

fn start(flags: &[&str]) -> Site {
    Site::new(&[&["--metrics", "0"], flags].concat())
}

/// It half-closes, as `nc` does.
fn get(site: &Site, path: &str) -> String {
    let log = site.process.logged();
    let address = log.split_once("http://").unwrap().1.split_once('/').unwrap().0;
    let (mut socket, mut page) = (TcpStream::connect(address).unwrap(), String::new());
    write!(socket, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    socket.read_to_string(&mut page).map(|_| page).unwrap()
}

#[track_caller]
fn value(page: &str, series: &str) -> f64 {
    let found = page
        .lines()
        .find_map(|line| line.strip_prefix("streamlog_")?.strip_prefix(series)?.strip_prefix(' '));
    found.unwrap_or_else(|| panic!("no {series} in {page}")).parse().unwrap()
}

#[test]
fn a_paused_server_is_healthy_but_not_ready() {
    let site = start(&[]);
    let status = |path| get(&site, path)[9..12].to_owned();
    assert_eq!(
        ["/healthz", "/readyz?verbose", "/metrics", "/"].map(status),
        ["200", "200", "200", "404"]
    );
    let [mut client] = site.clients();
    client.ask("CLIENT PAUSE 1000000 WRITE");
    assert_eq!(["/healthz", "/readyz"].map(status), ["200", "503"]);
}

#[test]
fn the_metrics_tell_of_clients_commands_syncs_space_backlogs_and_backups() {
    let backups = tempfile::tempdir().unwrap();
    let mut site =
        start(&["--backup-dir", backups.path().to_str().unwrap(), "--max-disk", "32MiB"]);
    let [mut client] = site.clients();
    client.ask("XADD s 1000 f v\nXADD s * f v\nXGROUP CREATE s g 0\nXGROUP CREATE s g 0\nXGROUP CREATE s done $");
    let page = get(&site, "/metrics");
    for (series, expected) in [
        ("connected_clients", 1.0),
        ("connections_total", 1.0),
        ("commands_total{command=\"xadd\"}", 2.0),
        ("errors_total{code=\"BUSYGROUP\"}", 1.0),
        ("command_duration_seconds_count{command=\"xgroup|create\"}", 3.0),
        (
            "sync_duration_seconds_bucket{le=\"+Inf\"}",
            value(&page, "sync_duration_seconds_count").max(1.0),
        ),
        ("group_oldest_undelivered_age_seconds{stream=\"s\",group=\"done\"}", 0.0),
        ("last_backup_timestamp_seconds", 0.0),
    ] {
        assert_eq!(value(&page, series), expected, "{series}");
    }
    assert!((1e6..33.6e6).contains(&value(&page, "disk_free_bytes")));
    let age = value(&page, "group_oldest_undelivered_age_seconds{stream=\"s\",group=\"g\"}");
    client.expect("STREAMLOG BACKUP b", "+OK");
    site.crash();
    // The entry is from the second after the epoch.
    assert!(
        age > 1e9 && value(&get(&site, "/metrics"), "last_backup_timestamp_seconds") > age - 10.0
    );

    let alerts = include_str!("../../deploy/alerts.yml")
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    // Those of a remote and of a cluster are tested with one.
    let is_elsewhere = |word: &str| {
        ["streamlog_remote_", "streamlog_cluster_"].iter().any(|start| word.starts_with(start))
    };
    for name in alerts.filter(|word| word.starts_with("streamlog_") && !is_elsewhere(word)) {
        assert!(page.contains(&format!("\n{name}")), "the alerts use {name}");
    }
}

#[test]
fn the_cap_on_series_keeps_the_groups_that_are_furthest_behind() {
    let site = start(&["--metrics-max-series", "100"]);
    let [mut client] = site.clients();
    client.ask(&String::from_iter(
        (0..200).map(|n| format!("XADD s{n} * f v\nXGROUP CREATE s{n} g $\n")),
    ));
    client.ask("XADD z 1 f v\nXGROUP CREATE z late 0");
    let page = get(&site, "/metrics");
    let listed = page.matches("{stream=").count();
    assert!(
        (90..=100).contains(&listed)
            && value(&page, "omitted_series") == (201 * 14 - listed) as f64
    );
    assert_eq!(value(&page, "group_backlog{stream=\"z\",group=\"late\"}"), 1.0);
}
