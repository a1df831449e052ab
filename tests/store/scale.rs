//! What must not grow with the store: open files, and the work of opening it.

use crate::common::*;
use crate::{assert_refused, files, open};
use streamlog::*;

#[test]
fn more_segments_than_descriptors_can_be_written_and_read() -> Result<()> {
    let options = tiny().map_segments(false).journal_size(1 << 20);
    let (machine, store) = open(&options);
    machine.limit_open_files(140);
    for _ in 0..3 {
        for n in 0..200 {
            store.stream([n]).append_many([[("field", [n; 100])]; 2])?;
        }
        store.checkpoint()?;
    }
    assert!(files(&machine, "segments").len() >= 600);
    for n in 0..200 {
        assert_eq!(all(&store.stream([n]))?.len(), 6);
    }
    Ok(())
}

#[test]
fn running_out_of_descriptors_is_an_error_that_passes() -> Result<()> {
    let (machine, store) = open(&tiny());
    let stream = store.stream("s");
    fill(&stream, 1..=100);
    store.checkpoint()?;
    fill(&stream, 101..=110);
    machine.limit_open_files(0);
    assert_refused!(all(&stream), Error::Io { .. });
    assert_refused!(store.checkpoint(), Error::Io { .. });
    let other = machine.after_kill();
    other.limit_open_files(0);
    assert_refused!(other.open(&tiny()), Error::Io { .. });
    assert_refused!(other.verify(), Error::Io { .. });

    machine.limit_open_files(100);
    store.checkpoint()?;
    assert_eq!(all(&stream)?.len(), 110);
    Ok(())
}

#[test]
fn opening_reads_no_segment_however_often_the_store_has_crashed() -> Result<()> {
    let options = Options::new().journal_size(16 << 10).block_size(4096);
    let (mut machine, mut store) = open(&options);
    for _ in 0..30 {
        for _ in 0..25 {
            store.stream("s").append([("field", [1; 4000])])?;
        }
        machine = machine.after_kill();
        store = machine.open(&options)?;
        // The checkpoint, and a journal with the space that is allocated ahead of it.
        assert!(machine.bytes_read() < 300_000, "{} bytes", machine.bytes_read());
    }
    assert!(files(&machine, "segments").iter().map(|(_, len)| len).sum::<u64>() > 2_900_000);
    Ok(())
}
