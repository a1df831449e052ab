//! Commits that come between the steps of a background job. The model test has such races at random.

use crate::common::*;
use crate::{files, open};
use streamlog::sim::{BackgroundTask, step, step_interleaved};
use streamlog::*;

/// Has `rival` come at each point of `task` in turn. The stream must then have `expected`, and no
/// file that it does not need.
fn race(
    prepare: impl Fn(&Store, &Stream) -> Result<()>,
    task: BackgroundTask,
    rival: impl Fn(&Stream),
    expected: impl IntoIterator<Item = u64>,
) -> Result<()> {
    let expected = Vec::from_iter(expected.into_iter().map(|n| StreamId::new(n, 0)));
    let options = tiny().segment_size(1 << 16).journal_size(1 << 20);
    for point in 0.. {
        let (machine, store) = open(&options);
        let (stream, mut passed) = (store.stream("s"), 0);
        prepare(&store, &stream)?;
        step_interleaved(&store, task, || {
            if passed == point {
                rival(&stream);
            }
            passed += 1;
        })?;
        if passed <= point {
            assert!(point > 4);
            break;
        }
        let after_cut = machine.after_power_cut().open(&options)?.stream("s");
        assert_eq!(ids_of(&all(&after_cut)?), expected, "point {point}");
        assert_eq!(ids_of(&all(&stream)?), expected, "point {point}");
        stream.delete_stream()?;
        store.checkpoint()?;
        assert_eq!(files(&machine, "segments"), [], "point {point}");
    }
    Ok(())
}

#[test]
fn a_stream_can_be_deleted_while_its_first_segment_is_written() -> Result<()> {
    let prepare = |_: &Store, stream: &Stream| {
        fill(stream, 1..=50);
        Ok(())
    };
    race(prepare, BackgroundTask::Flush, |stream| assert!(stream.delete_stream().unwrap()), [])
}

#[test]
fn a_segment_can_be_dropped_while_it_is_extended() -> Result<()> {
    let prepare = |store: &Store, stream: &Stream| {
        fill(stream, 101..=150);
        step(store, BackgroundTask::Flush)?;
        fill(stream, 151..=200);
        Ok(())
    };
    // An append whose ID goes backwards drops the dead pieces at once.
    let rewind = |stream: &Stream| {
        stream.trim(Trim::max_len(0)).unwrap();
        stream.set_counters(Counters::new(StreamId::MIN)).unwrap();
        fill(stream, 1..=50);
    };
    race(prepare, BackgroundTask::Flush, rewind, 1..=50)
}

#[test]
fn a_stream_can_be_replaced_while_its_segment_is_compacted() -> Result<()> {
    let prepare = |store: &Store, stream: &Stream| {
        fill(stream, 1..=500);
        step(store, BackgroundTask::Flush)?;
        stream.delete_entries((2..=500).map(|n| StreamId::new(n, 0))).map(drop)
    };
    let replace = |stream: &Stream| {
        stream.delete_stream().unwrap();
        fill(stream, [7]);
    };
    race(prepare, BackgroundTask::Checkpoint, replace, [7])
}
