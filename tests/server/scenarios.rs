//! Replays `core-scenarios.txt` against the real binary through kills, and on a simulated disk
//! through power cuts.

use crate::fixture::{Embedded, Site};
use crate::resp::{Client, Value};
use serde_json::{Value as Json, json};
use streamlog::Options;
use streamlog::server::ServerOptions;
use streamlog::sim::{BackgroundTask, Machine, step};

/// The reply as the file writes it, with "?" wherever `pattern` has one.
fn to_json(reply: &Value, pattern: &Json) -> Json {
    match reply {
        _ if pattern == "?" => pattern.clone(),
        Value::NilBulk | Value::NilArray => Json::Null,
        Value::Integer(number) => json!(number),
        Value::Error(_) => json!({ "error": reply.text() }),
        Value::Array(items) => {
            items.iter().enumerate().map(|(at, item)| to_json(item, &pattern[at])).collect()
        }
        _ => json!(reply.text()),
    }
}

/// `crash` ends the server, and connects to its successor.
fn replay(mut client: Client, mut crash: impl FnMut() -> Client) {
    let script = include_str!("core-scenarios.txt");
    let mut lines = script.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    while let Some(line) = lines.next() {
        if line == "! crash" {
            client = crash();
            continue;
        }
        client.tell(line.strip_prefix("> ").unwrap());
        let expected: Json = serde_json::from_str(lines.next().unwrap()).unwrap();
        assert_eq!(to_json(&client.receive(), &expected), expected, "{line}");
    }
}

fn replay_through_kills(args: &[&str]) {
    let mut site = Site::new(args);
    let [client] = site.clients();
    replay(client, || site.crash());
}

/// The store recovers from the journal, from a checkpoint, and from segments.
#[test]
fn the_core_scenarios_get_redis_replies_through_power_cuts() {
    let tiny = Options::new().block_size(64).segment_size(512).journal_size(2048).tail_budget(0);
    for seed in 0..24 {
        let options = if seed % 3 == 0 { Options::new() } else { tiny.clone() };
        let start = |machine: Machine| {
            let store = machine.open(&options).unwrap();
            Embedded::serving(machine, store, ServerOptions::new())
        };
        let mut server = start(Machine::new(seed));
        replay(Client::connect(server.address).unwrap(), || {
            if seed % 2 == 0 {
                step(&server.store, BackgroundTask::Checkpoint).unwrap();
            }
            server = start(server.machine.after_power_cut());
            Client::connect(server.address).unwrap()
        });
    }
}

#[test]
fn the_core_scenarios_get_redis_replies_through_kills() {
    replay_through_kills(&[]);
}

#[test]
fn a_kill_loses_nothing_even_between_interval_syncs() {
    replay_through_kills(&["--durability", "interval", "--sync-interval", "1h"]);
}
