//! Each decoder, with its checksum made right. The first byte picks one.

use streamlog::sim::decoders::{ALL, cluster};

fn pick(decoders: &[fn(&[u8]) -> bool], input: &[u8]) {
    if let [which, bytes @ ..] = input {
        decoders[usize::from(*which) % decoders.len()](bytes);
    }
}

pub fn run(input: &[u8]) {
    pick(&ALL, input);
}

pub fn raft_log(input: &[u8]) {
    pick(&cluster::LOG, input);
}

pub fn messages(input: &[u8]) {
    pick(&cluster::MESSAGES, input);
}
