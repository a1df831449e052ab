//! Event-sourced accounts. Two writers race to withdraw from one, and it is never overdrawn. A
//! projection then adds up all accounts from a feed.

use std::collections::BTreeMap;
use std::thread;
use streamlog::{
    Append, Entry, Error, FeedEvent, FeedPosition, Name, Pattern, Read, Result, Store, Stream,
    StreamId,
};

fn amount(event: &Entry) -> i64 {
    event.get_str("amount").and_then(|n| n.parse().ok()).unwrap_or(0)
}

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
            self.balance += amount(&event);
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

/// The balance of every account. To keep it, store the position with it.
#[derive(Default)]
struct Balances {
    by_account: BTreeMap<Name, i64>,
    position: FeedPosition,
}

impl Balances {
    /// `follow_feed` would also wait for new events.
    fn catch_up(&mut self, feed: &Stream) -> Result<(), Box<dyn std::error::Error>> {
        while let items @ [_, ..] = &feed.read_feed(self.position, 100)?[..] {
            for item in items {
                match &item.event {
                    FeedEvent::Entry { stream, entry, .. } => {
                        *self.by_account.entry(stream.clone()).or_default() += amount(entry)
                    }
                    lost => return Err(format!("the balances must be rebuilt: {lost:?}").into()),
                }
                self.position = item.position;
            }
        }
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let store = Store::open(&dir)?;
    let (events, feed) = (store.stream("account-42"), store.stream("all-accounts"));
    feed.set_feed(Pattern::new("account-*"))?;
    store.stream("account-7").append([("amount", "50")])?;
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

    let mut balances = Balances::default();
    balances.catch_up(&feed)?;
    assert!(balances.by_account.values().eq(&[1, 50]));
    println!("all accounts: {:?}", balances.by_account);
    Ok(())
}
