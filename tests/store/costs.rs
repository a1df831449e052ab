//! What a call costs must follow from its result. Each cost here is counted, not timed.

use crate::common::*;
use crate::open;
use streamlog::*;

#[test]
fn a_group_read_that_finds_nothing_writes_nothing_and_is_still_seen() -> Result<()> {
    let (machine, store) = open(&Options::new());
    let consumer = store.stream("s").create_group("g", Start::End)?.consumer("c");
    consumer.create()?;
    store.checkpoint()?;
    let (calls, later) = (machine.calls(), machine.now().saturating_add(ms(5)));
    machine.set_time(later);
    assert!(consumer.read(Read::new())?.is_empty());
    assert!(consumer.auto_claim(AutoClaim::new(ms(0)))?.claimed.is_empty());
    assert_eq!((machine.calls(), consumer.group().consumers()?[0].seen_at), (calls, later));

    store.close()?;
    let group = machine.after_power_cut().open(&Options::new())?.stream("s").group("g");
    assert_eq!(group.consumers()?[0].seen_at, later);
    Ok(())
}
