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

#[test]
fn no_job_touches_the_disk_under_the_state_lock() -> Result<()> {
    let (machine, store) = open(&tiny().share_segments_above(2));
    for round in 0..20 {
        for name in ["a", "b", "c", "d"] {
            fill(&store.stream(name), round * 30 + 1..=round * 30 + 30);
            store.stream(name).trim(Trim::max_len(40))?;
        }
        for &task in BackgroundTask::ALL {
            // Once before each step under the lock, and once after it.
            let mut calls = Vec::new();
            step_interleaved(&store, task, || calls.push(machine.calls()))?;
            assert!(calls.chunks(2).all(|step| step[0] == step[1]), "{task:?}");
        }
    }
    assert!(store.activity().checkpoints >= 20);
    Ok(())
}

#[test]
fn commits_go_on_in_a_new_journal_before_the_old_one_is_synced() -> Result<()> {
    let options = Options::new().journal_size(1 << 17).durability(Durability::Interval(ms(1000)));
    let (machine, store) = open(&options);
    let (stream, mut count, mut unsynced_in_two) = (store.stream("s"), 20, 0);
    fill(&stream, 1..=count);
    step_interleaved(&store, BackgroundTask::Checkpoint, || {
        let syncs = machine.syncs();
        count += 1;
        stream
            .append_with([("f", format!("<{count}>"))], Append::new().id(StreamId::new(count, 0)))
            .unwrap();
        let is_in_new = crate::contents(&machine.after_kill()).iter().any(|(path, bytes)| {
            path.ends_with("0000000000000002.jnl") && bytes.contains(&b'<') && bytes[48] != 0
        });
        unsynced_in_two +=
            u64::from(is_in_new && machine.syncs() == syncs && store.activity().checkpoints == 0);
        for _ in 0..if is_in_new { 200 } else { 1 } {
            let after = machine.after_power_cut();
            assert!(after.verify().unwrap().findings.is_empty());
            let ids = ids_of(&all(&after.open(&options).unwrap().stream("s")).unwrap());
            assert!(ids.iter().zip(1..).all(|(id, n)| id.ms() == n));
        }
        assert_eq!(machine.after_kill().open(&options).unwrap().stream("s").len().unwrap(), count);
    })?;
    assert!(unsynced_in_two > 0);
    Ok(())
}

#[test]
fn a_later_watermark_in_a_new_journal_shows_damage_to_the_old_one() -> Result<()> {
    let options = Options::new().journal_size(1 << 17).durability(Durability::Interval(ms(1000)));
    let (machine, store) = open(&options);
    let (stream, mut damaged) = (store.stream("s"), None);
    fill(&stream, 1..=20);
    let has = |file: &str, text: &[u8]| {
        machine
            .after_kill()
            .edit_file(file, |bytes| bytes.windows(text.len()).any(|part| part == text))
            == Some(true)
    };
    let (old, new) = ("journal/0000000000000001.jnl", "journal/0000000000000002.jnl");
    step_interleaved(&store, BackgroundTask::Checkpoint, || {
        stream.append([("f", "unsynced")]).unwrap();
        if damaged.is_none() && has(new, b"unsynced") {
            store.sync().unwrap();
            stream.append([("f", "vouches")]).unwrap();
            damaged = Some(machine.after_kill());
        }
    })?;
    let damaged = damaged.unwrap();
    // The frame that names the new file.
    damaged.edit_file(old, |bytes| *bytes.iter_mut().rfind(|byte| **byte != 0).unwrap() ^= 1);
    assert!(matches!(damaged.open(&options), Err(Error::Corrupt { .. })));
    assert!(!damaged.verify()?.findings.is_empty());
    Ok(())
}

/// Stops the disk at each call of `task` in turn. The stream must lose nothing.
fn halt(
    task: BackgroundTask,
    change: impl Fn(&Stream) -> Result<()>,
    has_worked: impl Fn(&Store) -> bool,
) -> Result<()> {
    let options = tiny().segment_size(1 << 16).journal_size(1 << 20);
    for calls in 0.. {
        let (machine, store) = open(&options);
        fill(&store.stream("s"), 1..=500);
        store.checkpoint()?;
        change(&store.stream("s"))?;
        let expected = all(&store.stream("s"))?;
        machine.halt_at(machine.calls() + calls);
        let result = step(&store, task);
        assert_eq!(
            all(&machine.after_kill().open(&options)?.stream("s"))?,
            expected,
            "call {calls}"
        );
        if result.is_ok() {
            assert!(has_worked(&store) && calls > 0);
            break;
        }
    }
    Ok(())
}

#[test]
fn the_disk_can_stop_at_any_call_of_extending_a_segment() -> Result<()> {
    let append = |stream: &Stream| {
        fill(stream, 501..=540);
        Ok(())
    };
    halt(BackgroundTask::Flush, append, |_| true)
}

#[test]
fn the_disk_can_stop_at_any_call_of_a_compaction() -> Result<()> {
    let delete =
        |stream: &Stream| stream.delete_entries((2..490).map(|n| StreamId::new(n, 0))).map(drop);
    halt(BackgroundTask::Checkpoint, delete, |store| store.activity().compactions > 0)
}
