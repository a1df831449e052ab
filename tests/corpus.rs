//! Replays the fuzz targets' corpus, which has every input that once made one fail.

#[path = "../fuzz/src/lib.rs"]
mod targets;

use std::fs;
use std::path::Path;

fn inputs(target: &str) -> Vec<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/corpus").join(target);
    let files = fs::read_dir(folder).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap());
    let inputs: Vec<_> = files.collect();
    assert!(!inputs.is_empty());
    inputs
}

#[test]
fn operations() {
    inputs("operations").iter().for_each(|input| targets::operations::run(input));
}

#[test]
fn open() {
    inputs("open").iter().for_each(|input| targets::open::run(input));
}

#[test]
fn decoders() {
    inputs("decoders").iter().for_each(|input| targets::decoders::run(input));
}

#[test]
fn raft_log_and_messages() {
    inputs("raft_log").iter().for_each(|input| targets::decoders::raft_log(input));
    inputs("messages").iter().for_each(|input| targets::decoders::messages(input));
}

#[test]
fn resp() {
    inputs("resp").iter().for_each(|input| targets::resp::run(input));
}

#[test]
fn the_corpus_gets_through_every_decoder() {
    use streamlog::sim::decoders::{ALL, cluster};
    for (target, decoders) in
        [("decoders", &ALL[..]), ("raft_log", &cluster::LOG), ("messages", &cluster::MESSAGES)]
    {
        for (at, decode) in decoders.iter().enumerate() {
            let mut own = inputs(target)
                .into_iter()
                .filter(|input| usize::from(input[0]) % decoders.len() == at);
            assert!(own.any(|input| decode(&input[1..])), "{target}: decoder {at}");
        }
    }
}

#[test]
fn the_corpus_has_the_effects_of_a_queue() {
    let input = include_bytes!("../fuzz/corpus/decoders/queue_effects");
    assert!(streamlog::sim::decoders::ALL[usize::from(input[0])](&input[1..]));
}
