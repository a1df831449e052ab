//! An event-sourced account. Two writers race to withdraw, and it is never overdrawn.

use std::thread;
use streamlog::{Append, Error, Read, Result, Store, Stream, StreamId};

#[derive(Default)]
struct Account {
    balance: i64,
    /// The last event that the balance takes in.
    version: StreamId,
}

impl Account {
    fn catch_up(&mut self, events: &Stream) -> Result<()> {
        for event in events.read(self.version, Read::new())? {
            let event = event?;
            self.balance += event.get_str("amount").and_then(|n| n.parse().ok()).unwrap_or(0);
            self.version = event.id();
        }
        Ok(())
    }
}

/// Withdraws 3 at a time while there is enough. Returns how much it got, and how often it lost a race.
fn drain(events: &Stream) -> Result<(i64, u32)> {
    let (mut account, mut got, mut conflicts) = (Account::default(), 0, 0);
    loop {
        account.catch_up(events)?;
        if account.balance < 3 {
            return Ok((got, conflicts));
        }
        match events.append_with([("amount", "-3")], Append::new().if_last_id(account.version)) {
            Ok(_) => got += 3,
            Err(Error::Conflict { .. }) => conflicts += 1,
            Err(error) => return Err(error),
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let events = Store::open(&dir)?.stream("account-42");
    events.append_with([("amount", "1000")], Append::new().if_new())?;

    let writers =
        [events.clone(), events.clone()].map(|events| thread::spawn(move || drain(&events)));
    let mut withdrawn = 0;
    for writer in writers {
        let (got, conflicts) = writer.join().expect("a writer panicked")?;
        println!("a writer withdrew {got}, and had to decide again {conflicts} times");
        withdrawn += got;
    }

    let mut account = Account::default();
    account.catch_up(&events)?;
    assert_eq!((withdrawn, account.balance), (999, 1));
    println!("the balance is {}", account.balance);
    Ok(())
}
