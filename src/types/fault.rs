//! Fault points: named places at which a test build can break one of FORMAT.md's ordering rules,
//! to show that some test notices. `tests/faults.rs` turns them on one at a time.
//!
//! They exist only with debug assertions and the feature `fault-points`, which this package's own
//! tests ask for. In any other build a fault point is just the right code.

/// `fault_point!(Name, right, wrong)` is `right`, or `wrong` while that fault is on. Without a
/// `wrong`, the fault skips `right`.
macro_rules! fault_point {
    ($name:ident, $right:expr) => {
        fault_point!($name, $right, ())
    };
    ($name:ident, $right:expr, $wrong:expr) => {
        match () {
            #[cfg(all(feature = "fault-points", debug_assertions))]
            () if $crate::types::fault::points::Point::$name.is_on() => $wrong,
            () => $right,
        }
    };
}

pub(crate) use fault_point;

#[cfg(all(feature = "fault-points", debug_assertions))]
pub(crate) mod points {
    use std::sync::LazyLock;

    macro_rules! points {
        ($($name:ident)*) => {
            /// Each is named for the rule that it breaks.
            #[derive(Clone, Copy)]
            #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
            pub(crate) enum Point { $($name),* }

            /// The name of every fault point. The variable `STREAMLOG_FAULT` turns one on.
            pub const FAULT_POINTS: &[&str] = &[$(stringify!($name)),*];
        };
    }

    points! {
        CommitSync CommitWait CommitWaitOfReaders CommitWriteInIntervalMode CommitWatermark
        FailedSyncIsFinal FailedWriteIsFinal AllocateSync Mark MarkSyncOnClosing
        NewJournalHeaderSync NewJournalFolderSync ReusedJournalLengthSync ReusedJournalFolderSync OldJournalSync NewJournalWatermark
        CheckpointJournalSync CheckpointSegmentSync CheckpointFolderSync CheckpointSegmentsSync
        CheckpointFileSync CheckpointRootSync CheckpointBeforeRemovingJournals
        CompactKeepsTheOldSegment MergeKeepsTheOldSegments
        ExtendStamps ShareOnlyWhatIsDurable OpenCutsSegments OpenRemovalSync ExtendOnlyBeyondTheBlocks
        ExtendSyncBeforeClosing ExtendKeepsTheFileOpen DropSync CreateAncestorsSync
        CreateCheckpointFirst CreateRootSync OpenRootSync OpenRewrite OpenRewriteSync
        OpenBeforeRemovingLeftovers OpenNewEpoch OpenEpochSync CopyMarkerSync CopyCloseFirst
        CopyFinalSync BackupOnlyWhatIsDurable BackupSegmentSync BackupFolderSync BackupAncestorsSync
        LineageSync LineageOnOpening TakeoverNeedsTheNewest TakeoverChecksSegments FencesAreKept FencedWriterStops
        ShipOnlyWhatIsDurable GapsAreNotConfirmed HorizonBeforeSweep CleanupKeepsBranches
        EvictOnlyWhatIsRecorded RaftLogSync ReadIndex
    }

    impl Point {
        pub fn is_on(self) -> bool {
            static ON: LazyLock<Option<usize>> = LazyLock::new(|| {
                let chosen = std::env::var("STREAMLOG_FAULT").ok()?;
                FAULT_POINTS.iter().position(|name| *name == chosen)
            });
            *ON == Some(self as usize)
        }
    }
}
