//! The Raft log and the state machine by themselves. `tests/cluster` has whole nodes.

use super::ending::Ending;
use super::local::Local;
use super::log::{Log, options_for};
use super::machine::{Applier, Machine};
use super::types::{Entry, LeaderId, LogId, NodeId, Part, Position, Term, Types};
use crate::engine::Host;
use crate::format::codec::Put;
use crate::format::effect::Effect;
use crate::types::numbers::{Seq, StreamNo};
use crate::types::{Options, Result};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, StorageError};
use std::path::Path;
use std::sync::Arc;
use tempfile::TempDir;

fn open_local(dir: &Path) -> Arc<Local> {
    Arc::new(Local::open(Host::real(dir).unwrap().dir, Options::new(), Ending::default()).unwrap())
}

struct OnDisk;

impl StoreBuilder<Types, Log, Machine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let scratch = TempDir::new().unwrap();
        let local = open_local(scratch.path());
        let log = Log::open(&local.dir, NodeId(1), options_for(0), Ending::default()).unwrap();
        Ok((scratch, log.clone(), Machine::new(local, log, Ending::default()).unwrap()))
    }
}

#[tokio::test]
async fn the_log_and_the_state_machine_pass_openrafts_suite() {
    Suite::test_all(OnDisk).await.unwrap();
}

pub(crate) fn entry((term, index): (u64, u64), payload: impl Into<Option<Part>>) -> Entry {
    let payload = payload.into().map_or(EntryPayload::Blank, EntryPayload::Normal);
    Entry { log_id: LogId::new(LeaderId { term, node_id: NodeId(1) }, index), payload }
}

/// A proposal of one commit, which creates a stream.
fn creating(name: &str, (term, after): (u64, u64)) -> Part {
    let (mut effects, mut bytes) = (Vec::new(), Vec::new());
    Effect::Create { name: name.as_bytes() }.encode(&mut effects, StreamNo(after + 1));
    bytes.put_bytes(&effects);
    Part { term: Term(term), after: Seq(after), offset: 0, is_last: true, bytes: bytes.into() }
}

fn halves(whole: Part) -> [Part; 2] {
    let first = Part { is_last: false, bytes: whole.bytes.slice(..3), ..whole.clone() };
    [first, Part { offset: 3, bytes: whole.bytes.slice(3..), ..whole }]
}

#[test]
fn a_proposal_counts_once_if_it_is_whole_and_of_its_term_and_commit() {
    let ([cut, orphan], [first, second]) =
        (halves(creating("cut", (2, 1))), halves(creating("b", (2, 1))));
    let log = [
        Some(creating("a", (2, 0))),
        Some(creating("twice", (2, 0))),
        Some(creating("old term", (1, 1))),
        Some(creating("gap", (2, 5))),
        Some(cut.clone()),
        None,
        Some(orphan),
        Some(cut),
        Some(first),
        Some(second),
    ];
    let scratch = TempDir::new().unwrap();
    // The second time is a restart, with a store that is ahead of its position.
    for _ in 0..2 {
        let local = open_local(scratch.path());
        let mut applier = Applier::new(Arc::clone(&local), Position::default()).unwrap();
        log.iter()
            .zip(1..)
            .for_each(|(part, index)| applier.apply(entry((2, index), part.clone())).unwrap());
        assert_eq!(local.now().store.stream_names().unwrap(), ["a", "b"]);
        assert!(Applier::new(local, Position { seq: Seq(3), ..Position::default() }).is_err());
    }
}

#[test]
fn installing_a_snapshot_goes_on_from_wherever_it_has_stopped() {
    for steps in 0..=6 {
        let scratch = TempDir::new().unwrap();
        let (dir, ready) = (scratch.path(), scratch.path().join("raft/ready"));
        for (root, name) in [(dir, "old"), (&ready, "new")] {
            let store = Options::new().tail_budget(0).open(root).unwrap();
            store.stream(name).append([("n", vec![7; 9000])]).unwrap();
        }
        let moves = ["segments", "journal", "checkpoint"]
            .into_iter()
            .flat_map(|name| [(name, false), (name, true)]);
        for (name, is_renamed) in moves.take(steps) {
            match is_renamed {
                false => super::local::remove_all(&dir.join(name)).unwrap(),
                true => std::fs::rename(ready.join(name), dir.join(name)).unwrap(),
            }
        }
        let store = open_local(dir).now().store;
        assert_eq!(store.stream_names().unwrap(), ["new"]);
        assert_eq!(store.stream("new").range(..).unwrap().map(Result::unwrap).count(), 1);
        assert!(!ready.exists());
    }
}
