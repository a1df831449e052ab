//! Replays `core-scenarios.txt` against the real binary.

use crate::fixture::Site;
use crate::resp::Value;
use serde_json::{Value as Json, json};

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

fn replay(args: &[&str]) {
    let script = include_str!("core-scenarios.txt");
    let mut lines = script.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let mut site = Site::new(args);
    let [mut client] = site.clients();
    while let Some(line) = lines.next() {
        if line == "! crash" {
            client = site.crash();
            continue;
        }
        client.tell(line.strip_prefix("> ").unwrap());
        let expected: Json = serde_json::from_str(lines.next().unwrap()).unwrap();
        assert_eq!(to_json(&client.receive(), &expected), expected, "{line}");
    }
}

#[test]
fn the_core_scenarios_get_redis_replies_through_kills() {
    replay(&[]);
}

#[test]
fn a_kill_loses_nothing_even_between_interval_syncs() {
    replay(&["--durability", "interval", "--sync-interval", "1h"]);
}
