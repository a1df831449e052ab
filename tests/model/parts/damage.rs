//! Damages a copy of a store, and checks what opening, verifying and repairing then make of it.

use super::driver::describe;
use fastrand::Rng;
use std::path::{Path, PathBuf};
use streamlog::sim::Machine;
use streamlog::*;

/// A copy of `machine` with room on its disk.
fn copy(machine: &Machine) -> Machine {
    let copy = machine.after_kill();
    copy.set_capacity(u64::MAX);
    copy
}

pub fn open(machine: &Machine) -> Result<Store> {
    copy(machine).open(&Options::new().journal_size(4096))
}

fn pick_file(machine: &Machine, rng: &mut Rng) -> (PathBuf, usize) {
    let kind = ["checkpoint", "journal", "segments"][rng.usize(..3)];
    let mut files = machine.files();
    files.retain(|(path, len)| *len > 0 && path.starts_with(kind));
    let (path, _) = rng.choice(files).unwrap_or(("checkpoint".into(), 0));
    // Most of a journal is zeros.
    let used = machine.edit_file(&path, |bytes| bytes.iter().rposition(|&byte| byte != 0));
    (path, rng.usize(..=used.flatten().unwrap_or(0)))
}

/// Flips a bit of a store whose commits are all under a watermark.
pub fn try_a_flip(machine: &Machine, rng: &mut Rng, seed: u64) {
    let damaged = copy(machine);
    let (path, at) = pick_file(&damaged, rng);
    damaged.edit_file(&path, |bytes| bytes[at] ^= 1 << rng.u8(..8));
    check(machine, &damaged, &path, &format!("seed {seed}: flipped {path:?} at {at}"));
}

/// Does any damage to one file of a backup, or of a store that has been closed.
pub fn try_any(machine: &Machine, rng: &mut Rng, seed: u64) {
    let damaged = copy(machine);
    let ((path, at), kind) = (pick_file(&damaged, rng), rng.u8(..6));
    // If no checkpoint could be made on closing, a stretch could take the last mark with it.
    let len = if path.starts_with("journal") { 1 } else { rng.usize(1..600) };
    match kind {
        0 => assert!(damaged.remove_file(&path)),
        1 => damaged.edit_file(&path, |bytes| bytes.truncate(at)).unwrap(),
        2 => damaged
            .edit_file(&path, |b| b.iter_mut().skip(at).take(len).for_each(|b| *b = 0))
            .unwrap(),
        _ => damaged
            .edit_file(&path, |b| b.iter_mut().skip(at).take(len).for_each(|b| *b = rng.u8(..)))
            .unwrap(),
    }
    check(machine, &damaged, &path, &format!("seed {seed}: damage {kind} to {path:?} at {at}"));
}

pub fn check(sound: &Machine, damaged: &Machine, file: &Path, case: &str) {
    let original = open(sound).unwrap();
    let (expected, report) = (describe(&original).unwrap(), damaged.verify().unwrap());
    assert!(
        report.findings.iter().all(|finding| finding.path.ends_with(file)),
        "{case}: {report:?}"
    );
    match open(damaged).and_then(|store| describe(&store)) {
        Ok(found) => assert_eq!(found, expected, "{case}"),
        Err(Error::Corrupt { path, .. }) if path.ends_with(file) => {
            assert!(!report.is_intact(), "{case}")
        }
        Err(error) => panic!("{case}: {error}"),
    }
    let new = Machine::new(0);
    new.set_time(sound.now());
    assert_eq!(damaged.repair(&new).unwrap(), report, "{case}");
    let repaired = open(&new.after_power_cut()).unwrap();
    if report.losses.is_empty() {
        if file.ends_with("checkpoint") {
            take_seen_times(&original, &repaired);
        }
        return assert_eq!(describe(&repaired).unwrap(), expected, "{case}");
    }
    assert!(!report.is_intact(), "{case}: {report:?}");
    let is_vague = |loss: &Loss| matches!(loss, Loss::Commits { .. } | Loss::Streams);
    if !report.losses.iter().any(is_vague) {
        // A stream that is due to expire stays, if its expiry time is among the losses.
        let earlier = copy(sound);
        earlier.set_time(Timestamp::from_millis(0));
        let mut names = open(&earlier).unwrap().stream_names().unwrap();
        names.retain(|name| {
            let is_its =
                |loss: &Loss| matches!(loss, Loss::Groups { stream, .. } if stream == name);
            original.stream(name).exists().unwrap() || report.losses.iter().any(is_its)
        });
        assert_eq!(repaired.stream_names().unwrap(), names, "{case}");
        for name in original.stream_names().unwrap() {
            check_stream(&original.stream(&name), &repaired.stream(&name), &report, case);
        }
    }
}

/// Only the checkpoint has the seen time of a consumer that got nothing, so that may go back with it.
fn take_seen_times(original: &Store, repaired: &Store) {
    for name in original.stream_names().unwrap() {
        for group in original.stream(&name).groups().unwrap() {
            let [theirs, ours] =
                [original, repaired].map(|store| store.stream(&name).group(&group.name));
            for (theirs, own) in
                theirs.consumers().unwrap().into_iter().zip(ours.consumers().unwrap())
            {
                ours.consumer(&own.name).restore(theirs.seen_at, own.active_at).unwrap();
            }
        }
    }
}

/// The report must account for each entry that is missing, and the last ID must be as it was.
fn check_stream(original: &Stream, repaired: &Stream, report: &Report, case: &str) {
    let all = |stream: &Stream| stream.range(..).unwrap().map(Result::unwrap).collect::<Vec<_>>();
    let mut expected = all(original);
    for loss in &report.losses {
        if let Loss::Entries { stream, count, ids, .. } = loss
            && stream == original.name()
        {
            let lost = expected.extract_if(.., |entry| ids.contains(&entry.id())).count();
            assert_eq!(lost as u64, *count, "{case}: {report:?}");
        }
    }
    assert_eq!(all(repaired), expected, "{case}: {report:?}");
    let counters = |stream: &Stream| {
        stream.info().map(|i| (i.last_id, i.entries_added, i.max_deleted_id)).unwrap()
    };
    assert_eq!(counters(repaired), counters(original), "{case}: {report:?}");
}
