//! `streamlog verify` and `streamlog repair`.

use crate::process::streamlog;
use std::fs;
use std::path::Path;
use streamlog::{NewId, Options, Store};

/// The exit code, and all that was printed.
fn run(dir: &Path, args: &str) -> (i32, String) {
    let output = streamlog().current_dir(dir).args(args.split(' ')).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[test]
fn damage_is_named_with_its_stream_and_ids_and_the_rest_is_saved() -> streamlog::Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let store = Options::new().block_size(16 << 10).open(dir.path().join("data"))?;
    let entry = (NewId::InMillisecond(1), [("field", [0; 5000])]);
    store.stream("orders").append_many_with_ids([entry; 100])?;
    store.close()?;
    let intact = "data is intact: 100 entries in 1 stream\n";
    assert_eq!(run(dir.path(), "verify --dir data"), (0, intact.into()));

    let segment = dir.path().join("data/segments/00/0000000000000001.seg");
    let mut bytes = fs::read(&segment).unwrap();
    bytes[20_000] ^= 1;
    fs::write(&segment, &bytes).unwrap();
    let (code, text) = run(dir.path(), "verify --dir data");
    let finding =
        "1.seg at offset 15099: a checksum does not match (stream \"orders\", IDs 1-3 to 1-5)";
    assert!(code == 1 && text.contains(finding), "{text}");

    let (code, text) = run(dir.path(), "repair --dir data --into new");
    let end = "lost: stream \"orders\": 3 entries among IDs 1-3 to 1-5\nsaved 97 entries in 1 stream into new\n";
    assert!(code == 0 && text.ends_with(end), "{text}");
    assert_eq!(Store::open(dir.path().join("new"))?.stream("orders").len()?, 97);
    assert_eq!(fs::read(&segment).unwrap(), bytes);
    assert_eq!(run(dir.path(), "repair --dir data --into new").0, 1);
    Ok(())
}

#[test]
fn what_is_no_store_fails_and_is_not_made_one() {
    let dir = tempfile::tempdir().unwrap();
    for args in ["verify --dir .", "verify --dir missing", "repair --dir missing --into new"] {
        let (code, text) = run(dir.path(), args);
        assert!(code == 1 && text.starts_with("streamlog: there is no store at "), "{text}");
    }
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}
