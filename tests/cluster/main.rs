//! Clusters of real processes. The fault test and the one of other projects' clients run only when
//! they are named: see `faults.rs` and `clients.rs`.

mod clients;
#[path = "../common/cluster.rs"]
mod cluster;
mod faults;
mod forming;
mod history;
mod jepsen;
mod members;
#[path = "../common/resp.rs"]
mod resp;
mod serving;
mod space;

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}
