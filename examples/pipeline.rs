//! A pipeline of two stages that is killed at random, and still processes each entry exactly once.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};
use streamlog::{Entry, Result, Start, Store};

const COUNT: u64 = 2000;

fn number(entry: &Entry) -> u64 {
    entry.get_str("n").and_then(|n| n.parse().ok()).expect("every entry has a number")
}

fn stage(store: &Store, from: &str, to: &str, step: fn(u64) -> u64) -> Result<()> {
    let (group, to) =
        (store.stream(from).ensure_group("stage", Start::Beginning)?, store.stream(to));
    // After a kill, the worker starts with what it had left unfinished.
    let mut worker = group.consumer("worker").worker().prefetch(20);
    while let Some(job) = worker.next_blocking().transpose()? {
        let result = step(number(&job.entry)).to_string();
        // One commit: the result is there if, and only if, the job is acknowledged.
        store.batch().append(&to, [("n", result)]).ack(&group, [&job]).commit()?;
    }
    Ok(())
}

/// What the child process does, until all is done or it is killed.
fn run_stages(dir: &Path) -> Result<()> {
    let store = Store::open(dir)?;
    let (first, second) = (store.clone(), store.clone());
    thread::spawn(move || stage(&first, "numbers", "doubled", |n| n * 2).expect("stage 1"));
    thread::spawn(move || stage(&second, "doubled", "results", |n| n + 1).expect("stage 2"));
    while store.stream("results").len()? < COUNT {
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    if let Some(dir) = env::args_os().nth(1) {
        return Ok(run_stages(dir.as_ref())?);
    }
    let dir = tempfile::tempdir()?;
    Store::open(&dir)?.stream("numbers").append_many((0..COUNT).map(|n| [("n", n.to_string())]))?;

    for kills in 0.. {
        let mut child = Command::new(env::current_exe()?).arg(dir.path()).spawn()?;
        thread::sleep(Duration::from_millis(fastrand::u64(..30 + kills)));
        if let Some(status) = child.try_wait()? {
            assert!(status.success());
            println!("done after {kills} kills");
            break;
        }
        child.kill()?;
        child.wait()?;
    }

    let results = Store::open(&dir)?.stream("results").range(..)?.collect::<Result<Vec<_>>>()?;
    assert!(results.iter().map(number).eq((0..COUNT).map(|n| n * 2 + 1)));
    println!("each of {COUNT} entries went through both stages exactly once, in order");
    Ok(())
}
