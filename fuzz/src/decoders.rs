//! Each decoder, with its checksum made right. The first byte picks one.

use streamlog::sim::decoders::ALL;

pub fn run(input: &[u8]) {
    if let [which, bytes @ ..] = input {
        ALL[usize::from(*which) % ALL.len()](bytes);
    }
}
