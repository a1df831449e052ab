//! A cluster's Raft log, through crashes of the simulated disk.

use super::{BackgroundTask, Machine, step};
use crate::cluster::log_store::{Change, LogStore};
use crate::cluster::tests::entry;
use crate::cluster::types::{Entry, NodeId, NodeState, Part, Term, Vote};
use crate::types::numbers::Seq;
use crate::types::{Options, Result};
use openraft::LogIdOptionExt;

/// All that a log holds.
type Model = (NodeState, Vec<Entry>);

fn random_change(rng: &mut fastrand::Rng, (state, entries): &mut Model) -> Change {
    let next = entries.last().map(|last| last.log_id).or(state.purged).next_index();
    let first = next - entries.len() as u64;
    match rng.u8(..10) {
        0 => {
            let from = rng.u64(first..=next);
            entries.truncate((from - first) as usize);
            return Change::Truncate(from);
        }
        // It may go past the end, as for a snapshot.
        1 => state.purged = Some(entry((1, rng.u64(first..next + 3)), None).log_id),
        2 => state.vote = Some(Vote::new(rng.u64(..99), NodeId(2))),
        _ => {
            let bytes = vec![rng.u8(..); rng.usize(..300)].into();
            let part = Part { term: Term(1), after: Seq(next), offset: 0, is_last: true, bytes };
            return Change::Append(entries.push_mut(entry((rng.u64(..9), next), part)).clone());
        }
    }
    entries.retain(|entry| entry.log_id.index >= state.purged.next_index());
    Change::State(state.clone().into())
}

#[test]
fn after_a_crash_the_log_has_a_prefix_of_its_changes_with_all_that_were_synced() {
    let options =
        Options::new().block_size(256).segment_size(2048).journal_size(8192).tail_budget(400);
    let seeds = std::env::var("LOG_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (mut rng, mut machine) = (fastrand::Rng::with_seed(seed), Machine::new(seed));
        let mut possible = vec![Model::default()];
        for _ in 0..25 {
            let mut entries = Vec::new();
            let opened =
                LogStore::open(machine.host(false), options.clone(), |e| entries.push(e.clone()));
            let (log, state) = opened.unwrap();
            let mut model = (state.unwrap_or_default(), entries);
            assert!(possible.contains(&model), "seed {seed}");
            possible = vec![model.clone()];
            machine.halt_at(machine.calls() + rng.u64(..120));
            loop {
                let written = log.store.pipeline(|| {
                    (0..rng.u8(1..6)).try_for_each(|_| {
                        let change = random_change(&mut rng, &mut model);
                        possible.push(model.clone());
                        log.write(&change)
                    })
                });
                if written.wait().is_err() {
                    break;
                }
                possible = vec![model.clone()];
                if let Ok(read) =
                    log.read(0..u64::MAX).and_then(Iterator::collect::<Result<Vec<_>>>)
                {
                    assert_eq!(read, model.1, "seed {seed}");
                }
                drop(step(
                    &log.store,
                    [BackgroundTask::Flush, BackgroundTask::Checkpoint][rng.usize(..2)],
                ));
            }
            machine = if rng.bool() { machine.after_power_cut() } else { machine.after_kill() };
        }
    }
}
