//! Shows that the crash tests can fail: turns on each fault point of `src/types/fault.rs` in turn, and
//! checks that a test notices. Run it with `cargo test --test faults`.

use serde_json::Value;
use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Mutex;
use std::thread;
use streamlog::sim::FAULT_POINTS;

/// Each fault point, the test program that catches it, and a part of that test's name. To find a
/// test for a new one, run `STREAMLOG_FAULT=Name cargo test`.
const CAUGHT_BY: &[(&str, &str, &str)] = &[
    ("CommitSync", "store", "every_kind_of_change_survives_a_power_cut_as_it"),
    ("CommitWait", "store", "every_kind_of_change_survives_a_power_cut_as_it"),
    ("CommitWaitOfReaders", "store", "nothing_is_reported_that_a_power_cut_could_take_back"),
    ("CommitWriteInIntervalMode", "store", "interval_mode_loses_nothing"),
    ("CommitWatermark", "store", "a_torn_commit_is_whole_or_absent"),
    ("FailedSyncIsFinal", "store", "a_failed_sync_stops_writes_until_the_store_is"),
    ("FailedWriteIsFinal", "store", "nothing_is_acknowledged_behind_a_short_write"),
    ("AllocateSync", "store", "a_journal_that_has_just_grown_is_not_taken_for_a"),
    ("Mark", "store", "a_bad_frame_under_a_watermark_is_damage"),
    ("MarkSyncOnClosing", "store", "once_a_store_has_been_opened_or_closed_even_its_last"),
    ("NewJournalHeaderSync", "store", "a_crash_at_any_point_of_creating"),
    ("NewJournalFolderSync", "store", "a_backup_is_whole_or_does_not_open_wherever_the_disk"),
    ("ReusedJournalLengthSync", "store", "a_reused_journal_whose_last_space_was_never_used"),
    ("ReusedJournalFolderSync", "store", "a_backup_is_whole_or_does_not_open_wherever_the_disk"),
    ("OldJournalSync", "store", "commits_survive_a_checkpoint_that_fails"),
    ("NewJournalWatermark", "store", "commits_go_on_in_a_new_journal_before"),
    ("CheckpointJournalSync", "store", "a_journal_that_a_checkpoint_goes_on_in_can_stand_in"),
    ("CheckpointSegmentSync", "store", "a_backup_is_whole_or_does_not_open_wherever_the_disk"),
    ("CheckpointFolderSync", "store", "a_backup_is_whole_or_does_not_open_wherever_the_disk"),
    ("CheckpointSegmentsSync", "store", "a_backup_is_whole_or_does_not_open_wherever_the_disk"),
    ("CheckpointFileSync", "store", "a_backup_is_whole_or_does_not_open_wherever_the_disk"),
    ("CheckpointRootSync", "store", "a_backup_is_whole_or_does_not_open_wherever_the_disk"),
    ("CheckpointBeforeRemovingJournals", "store", "a_kill_at_any_call"),
    ("CompactKeepsTheOldSegment", "store", "the_disk_can_stop_at_any_call_of_a_compaction"),
    ("MergeKeepsTheOldSegments", "store", "a_crash_at_any_call_of_sharing"),
    ("ExtendStamps", "store", "blocks_that_were_written_ahead_of_the_journal_are_no_sign"),
    (
        "ShareOnlyWhatIsDurable",
        "store",
        "blocks_that_were_written_ahead_of_the_journal_are_no_sign",
    ),
    ("OpenCutsSegments", "store", "entries_that_a_power_cut_took_are_not_mistaken_for"),
    ("OpenRemovalSync", "store", "entries_that_a_power_cut_took_stay_gone_after_a_second"),
    ("ExtendOnlyBeyondTheBlocks", "store", "the_disk_can_stop_at_any_call_of_extending"),
    ("ExtendSyncBeforeClosing", "store", "a_full_disk_refuses_appends_until_a_trim_frees_room"),
    ("ExtendKeepsTheFileOpen", "store", "a_backup_is_whole_or_does_not_open_wherever_the_disk"),
    ("DropSync", "model", "through_failing_calls"),
    ("CreateAncestorsSync", "store", "a_backup_is_whole_or_does_not_open_wherever_the_disk"),
    ("CreateCheckpointFirst", "store", "a_crash_at_any_point_of_creating_a_store_leaves_one"),
    ("CreateRootSync", "store", "a_crash_at_any_point_of_creating_a_store_leaves_one"),
    ("OpenRootSync", "store", "a_kill_at_any_call_and_then_a_power_cut_at_any_call"),
    ("OpenRewrite", "store", "an_append_after_reopening_from_a_failed_sync"),
    ("OpenRewriteSync", "store", "a_kill_at_any_call_and_then_a_power_cut_at_any_call"),
    ("OpenBeforeRemovingLeftovers", "store", "a_kill_at_any_call_and_then_a_power_cut_at_any_call"),
    ("OpenNewEpoch", "store", "commits_behind_a_tear_never_come_back"),
    ("OpenEpochSync", "store", "once_a_store_has_been_opened_or_closed_even_its_last"),
    ("CopyMarkerSync", "store", "a_backup_is_whole_or_does_not_open_wherever_the_disk"),
    ("CopyCloseFirst", "store", "an_interrupted_repair_never_passes_for_a_store"),
    ("CopyFinalSync", "store", "a_backup_is_whole_or_does_not_open_wherever_the_disk"),
    ("BackupOnlyWhatIsDurable", "store", "a_backup_never_holds_what_the_store_can_still_lose"),
    ("BackupSegmentSync", "store", "a_backup_is_whole_or_does_not_open_wherever_the_disk"),
    ("BackupFolderSync", "store", "a_backup_is_whole_or_does_not_open_wherever_the_disk"),
    ("BackupAncestorsSync", "store", "a_backup_is_whole_or_does_not_open_wherever_the_disk"),
    ("LineageSync", "store", "a_stale_copy_takes_over_only_by_force"),
    ("LineageOnOpening", "store", "a_stale_copy_takes_over_only_by_force"),
    ("TakeoverNeedsTheNewest", "store", "a_stale_copy_takes_over_only_by_force"),
    ("TakeoverChecksSegments", "store", "a_restore_whose_segments_are_being_swept"),
    ("FencesAreKept", "store", "a_replaced_store_is_fenced"),
    ("FencedWriterStops", "store", "a_replaced_store_is_fenced"),
    ("ShipOnlyWhatIsDurable", "store", "only_durable_commits_are_uploaded"),
    ("GapsAreNotConfirmed", "store", "a_gap_that_opens_during_a_base"),
    ("HorizonBeforeSweep", "store", "a_restore_whose_segments_are_being_swept"),
    ("CleanupKeepsBranches", "store", "a_restore_to_a_time_starts_one_branch"),
    ("EvictOnlyWhatIsRecorded", "store", "sealed_segments_stay_within_their_bound"),
    ("RaftLogSync", "cluster", "power_cuts_leave_a_linearizable_history"),
    ("ReadIndex", "cluster", "partitions_leave_a_linearizable_history"),
];

/// The paths of the test programs, by name.
fn build() -> BTreeMap<String, String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(
        "test --no-run --test cluster --test model --test store --message-format json".split(' '),
    );
    // Cargo has set these for this test. A build script watches them, so all would be built again.
    for (name, _) in std::env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let program = |line: &str| {
        let built: Value = serde_json::from_str(line).unwrap();
        Some((built["target"]["name"].as_str()?.into(), built["executable"].as_str()?.into()))
    };
    str::from_utf8(&output.stdout).unwrap().lines().filter_map(program).collect()
}

#[test]
fn every_fault_point_is_caught() {
    let listed: Vec<_> = CAUGHT_BY.iter().map(|(fault, ..)| *fault).collect();
    assert_eq!(listed, FAULT_POINTS);
    let programs = build();
    let passes = |program: &str, test: &str, fault: &str| {
        let mut run = Command::new(&programs[program]);
        run.arg(test).args((program == "cluster").then_some("--ignored"));
        run.env("STREAMLOG_FAULT", fault).output().unwrap().status.success()
    };
    let mut by_test = BTreeMap::<_, Vec<_>>::new();
    for &(fault, program, test) in CAUGHT_BY {
        by_test.entry((program, test)).or_default().push(fault);
    }
    let queue = Mutex::new(by_test);
    let next = || queue.lock().unwrap().pop_first();
    let work = || {
        while let Some(((program, test), mut faults)) = next() {
            assert!(passes(program, test, ""), "{test} fails without a fault");
            faults.retain(|fault| passes(program, test, fault));
            assert!(faults.is_empty(), "not caught: {faults:?}");
        }
    };
    thread::scope(|scope| {
        scope.spawn(work);
        scope.spawn(work);
    });
}
