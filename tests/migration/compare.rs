//! Whether two servers have the same stream.

use crate::process::Process;
use crate::resp::{Client, Value};
use crate::source::Source;

fn full(client: &mut Client, key: &[u8]) -> Value {
    client.call(&[b"XINFO", &b"STREAM"[..], key, b"FULL", b"COUNT", b"0"])
}

/// Whether `copy` has all that `source` has. An older server's records have fewer fields.
#[track_caller]
fn assert_covers(copy: &Value, source: &Value, ignored: &[&str]) {
    let (Value::Array(ours), Value::Array(theirs)) = (copy, source) else {
        return assert_eq!(copy, source);
    };
    if ![Value::bulk("length"), Value::bulk("name")]
        .iter()
        .any(|first| theirs.first() == Some(first))
    {
        assert_eq!(ours.len(), theirs.len(), "{copy:?} against {source:?}");
        return ours
            .iter()
            .zip(theirs)
            .for_each(|(ours, theirs)| assert_covers(ours, theirs, ignored));
    }
    for [name, value] in theirs.as_chunks().0 {
        // These are derived, or describe Redis's own memory.
        if !["lag", "radix-tree-keys", "radix-tree-nodes"]
            .iter()
            .chain(ignored)
            .any(|own| *own == name.text())
        {
            assert_covers(
                &ours.as_chunks().0.iter().find(|[own, _]| own == name).unwrap()[1],
                value,
                ignored,
            );
        }
    }
}

/// But for the fields that are `ignored`.
#[track_caller]
pub fn assert_alike(ours: &mut Client, redis: &mut Client, key: &[u8], ignored: &[&str]) {
    assert_covers(&full(ours, key), &full(redis, key), ignored);
    match redis.call(&[b"PEXPIRETIME", key]) {
        Value::Error(_) => {
            let [own, theirs] = [ours, redis].map(|client| client.call(&[b"PTTL", key]).integer());
            assert!(own.abs_diff(theirs) < 1000, "{own} against {theirs}");
        }
        theirs => assert_eq!(ours.call(&[b"PEXPIRETIME", key]), theirs),
    }
}

/// The source's store has just these streams, as the source has them.
#[track_caller]
pub fn assert_imported(source: &mut Source, keys: &[&[u8]]) {
    let server = Process::start(&source.store_dir(), &[]);
    let mut copy = Client::connect(server.address()).unwrap();
    assert_eq!(copy.call(&["DBSIZE"]).integer(), keys.len() as i64);
    keys.iter().for_each(|key| assert_alike(&mut copy, &mut source.client, key, &[]));
}
