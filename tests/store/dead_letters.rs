//! Dead letters. The model test has every path to them, through crashes.

use crate::common::*;
use crate::{assert_refused, open};
use streamlog::sim::{BackgroundTask, Machine, step};
use streamlog::*;

/// Entries 1 to 3, of which the first two have had their one delivery, to `c`.
fn worn_out(options: &Options) -> Result<(Machine, Store, Group)> {
    let (machine, store) = open(options);
    fill(&store.stream("s"), 1..=3);
    let group = store.stream("s").create_group("g", Start::Beginning)?;
    group.set_dead_letter(DeadLetter::new(1, "dead"))?;
    group.consumer("c").read(Read::new())?;
    group.consumer("c").claim_ids(ids("3"), Claim::new(ms(0)).deliveries(0))?;
    Ok((machine, store, group))
}

fn letters(store: &Store) -> Result<Vec<String>> {
    let fields = |entry: &Entry| show(entry).split_once(' ').unwrap().1.replace("streamlog:", "");
    Ok(all(&store.stream("dead"))?.iter().map(fields).collect())
}

type Path = fn(&Consumer) -> Result<Vec<Entry>>;

const PATHS: [Path; 4] = [
    |c| c.claim(ids("1 2 3"), Claim::new(ms(0))),
    |c| Ok(c.auto_claim(AutoClaim::new(ms(0)).count(1))?.claimed),
    |c| c.read(Read::new().claim(ms(0)).count(1)),
    |c| {
        let rows = c.fetch(Fetch::History(StreamId::MIN), Read::new().count(1))?;
        Ok(rows.into_iter().filter_map(|row| row.entry).collect())
    },
];

#[test]
fn every_path_sets_worn_out_entries_aside_and_goes_on_to_the_next() -> Result<()> {
    for path in PATHS {
        let (_, store, group) = worn_out(&tiny())?;
        assert_eq!(shown(&path(&group.consumer("c"))?), ["3-0 n 3"]);
        let expected = [1, 2].map(|n| format!("n {n} stream s group g id {n}-0 deliveries 1"));
        assert_eq!(letters(&store)?, expected);
        assert_eq!((group.info()?.pending, store.stream("s").len()?), (1, 3));
    }
    Ok(())
}

#[test]
fn a_letter_arrives_exactly_once_wherever_the_disk_stops() -> Result<()> {
    for (path, calls) in PATHS.into_iter().flat_map(|path| (0..4).map(move |calls| (path, calls))) {
        let (machine, _store, group) = worn_out(&tiny())?;
        machine.halt_at(machine.calls() + calls);
        drop(path(&group.consumer("c")));
        for machine in [machine.after_kill(), machine.after_power_cut(), machine.after_power_cut()]
        {
            let store = machine.open(&tiny())?;
            path(&store.stream("s").group("g").consumer("c"))?;
            assert_eq!(letters(&store)?.iter().filter(|text| text.starts_with("n 1")).count(), 1);
        }
    }
    Ok(())
}

#[test]
fn a_claim_of_ids_alone_delivers_nothing_and_so_sets_nothing_aside() -> Result<()> {
    let (_, store, group) = worn_out(&tiny())?;
    assert_eq!(group.consumer("d").auto_claim_ids(AutoClaim::new(ms(0)))?.claimed, ids("1 2 3"));
    assert!(!store.stream("dead").exists()?);
    Ok(())
}

#[test]
fn a_waiting_claim_sets_an_entry_aside_and_waits_on() -> Result<()> {
    let (machine, store, group) = worn_out(&tiny())?;
    group.ack(ids("2 3"))?;
    let onlooker = store.begin_read([("dead", Start::End)], Read::new().block_forever());
    let options = Read::new().claim(ms(1)).block_forever();
    let worker = store.begin_read_group("g", "d", [("s", Fetch::New)], options);
    machine.set_time(machine.now().saturating_add(ms(1)));
    eventually(|| {
        step(&store, BackgroundTask::Timer).is_ok() && store.stream("dead").exists().unwrap()
    });
    assert_eq!(onlooker.wait()?.len(), 1);
    fill(&store.stream("s"), [4]);
    assert_eq!(worker.wait()?[0].1[0].id, id("4"));
    Ok(())
}

#[test]
fn a_read_that_sets_an_entry_aside_is_woken_by_it_on_the_target() -> Result<()> {
    let (_, store, group) = worn_out(&tiny())?;
    group.ack(ids("2 3"))?;
    store.stream("dead").create_group("g", Start::End)?;
    let (both, options) = ([("dead", Fetch::New), ("s", Fetch::New)], Read::new().claim(ms(0)));
    let ticket = store.begin_read_group("g", "c", both, options.block_forever());
    ticket.stop_waiting();
    assert_eq!(ticket.wait()?[0].0, "dead");
    Ok(())
}

#[test]
fn more_letters_than_a_commit_holds_and_the_largest_entry_all_arrive() -> Result<()> {
    let (_, store) = open(&tiny().max_commit_size(1024).max_entry_size(990));
    let group = store.stream("s").create_group("g", Start::End)?;
    group.set_dead_letter(DeadLetter::new(1, "dead"))?;
    (0..30).try_for_each(|_| store.stream("s").append([("f", [0; 989])]).map(drop))?;
    group.consumer("c").read(Read::new())?;
    for _ in 0..30 {
        assert!(group.consumer("c").read(Read::new().claim(ms(0)))?.is_empty());
    }
    assert_eq!((store.stream("dead").len()?, group.info()?.pending), (30, 0));
    Ok(())
}

#[test]
fn a_stream_cannot_become_its_own_target() -> Result<()> {
    let (_, store, group) = worn_out(&tiny())?;
    assert_refused!(group.set_dead_letter(DeadLetter::new(1, "s")), Error::InvalidArgument(_));
    assert_refused!(store.stream("s").rename("dead"), Error::InvalidArgument(_));
    assert_eq!(group.dead_letter()?, Some(DeadLetter::new(1, "dead")));
    Ok(())
}

#[test]
fn a_target_without_ids_leaves_its_letters_pending_and_fails_no_call() -> Result<()> {
    for path in PATHS {
        let (_, store, group) = worn_out(&tiny())?;
        add(&store.stream("dead"), StreamId::new(u64::MAX, u64::MAX - 1), "n 0")?;
        assert_eq!(shown(&path(&group.consumer("c"))?), ["3-0 n 3"]);
        assert_eq!((group.info()?.pending, letters(&store)?.len()), (2, 2));
    }
    Ok(())
}

#[test]
fn a_default_rule_for_queues_is_not_given_to_a_target_whenever_that_is_made() -> Result<()> {
    let queue = Retention::new().max_len(0).acked();
    let (machine, store) = open(&tiny().default_retention(queue));
    store.stream("earlier").create()?;
    for target in ["earlier", "later", "by-letter"] {
        store
            .stream("s")
            .create_group(target, Start::End)?
            .set_dead_letter(DeadLetter::new(1, target))?;
    }
    let store = machine.after_power_cut().open(&tiny().default_retention(queue))?;
    store.stream("later").create()?;
    fill(&store.stream("s"), [1]);
    let consumer = store.stream("s").group("by-letter").consumer("c");
    (0..2).try_for_each(|_| consumer.read(Read::new().claim(ms(0))).map(drop))?;
    let rules =
        ["s", "earlier", "later", "by-letter"].map(|name| store.stream(name).retention().unwrap());
    assert_eq!(rules, [Some(queue), None, None, None]);
    store.stream("s").delete_stream()?;
    store.stream("later").delete_stream()?;
    store.stream("later").create()?;
    assert_eq!(store.stream("later").retention()?, Some(queue));
    Ok(())
}

#[test]
fn a_letter_that_is_appended_again_reports_its_latest_death_and_reason() -> Result<()> {
    let (_, store, group) = worn_out(&tiny())?;
    let consumer = group.consumer("c");
    assert!(!group.consumer("other").reject(id("1"), "no")? && consumer.reject(id("1"), "first")?);
    let letter = all(&store.stream("dead"))?.remove(0);
    store.stream("s").append_with(letter.fields(), Append::new().id(id("9")))?;
    assert!(consumer.reject(&consumer.read(Read::new())?[0], "second")?);
    let expected = [(1, "first"), (9, "second")]
        .map(|(id, why)| format!("n 1 stream s group g id {id}-0 deliveries 1 reason {why}"));
    assert_eq!(letters(&store)?, expected);
    assert_eq!(group.info()?.dead, 2);
    Ok(())
}

#[test]
fn redriving_gives_letters_to_their_group_alone_and_anew_only_if_nobody_else_minds() -> Result<()> {
    let (machine, store, group) = worn_out(&tiny())?;
    PATHS[0](&group.consumer("c"))?;
    let other = store.stream("s").create_group("other", Start::End)?;
    other.set_dead_letter(DeadLetter::new(1, "dead"))?;
    store.stream("s").delete_entries(ids("1"))?;
    assert_eq!((other.redrive(Redrive::new())?, group.redrive(Redrive::new().count(1))?), (0, 1));

    let store = machine.after_power_cut().open(&tiny())?;
    let [group, other] = ["g", "other"].map(|name| store.stream("s").group(name));
    let rows = group.consumer("c").fetch(Fetch::New, Read::new())?;
    assert_eq!((rows.len(), rows[0].id, rows[0].prior_deliveries), (1, id("2"), 0));
    assert_eq!(
        (other.info()?.backlog, group.info()?.dead, group.redrive(Redrive::new())?),
        (0, 1, 0)
    );
    assert_eq!(group.redrive(Redrive::new().to_all_groups())?, 1);
    assert!(show(&other.consumer("c").read(Read::new())?[0]).ends_with("-0 n 1"));
    assert_eq!((store.stream("dead").len()?, group.info()?.dead), (0, 0));
    Ok(())
}

#[test]
fn many_letters_of_a_trimmed_queue_are_redriven_under_a_small_commit_limit() -> Result<()> {
    let (_, store) = open(&Options::new().max_commit_size(8192).max_entry_size(100));
    let (jobs, claiming) = (store.stream("s"), Read::new().claim(ms(0)).count(100));
    let group = jobs.create_group("g", Start::Beginning)?;
    group.set_dead_letter(DeadLetter::new(1, "dead"))?;
    fill(&jobs, 1..=1200);
    while group.info()?.dead < 1200 {
        group.consumer("c").read(claiming)?;
    }
    jobs.trim(Trim::max_len(0))?;
    assert_eq!(
        (group.redrive(Redrive::new())?, jobs.len()?, store.stream("dead").len()?),
        (1200, 1200, 0)
    );
    Ok(())
}
