//! A consumer's read that can be cancelled without losing an entry. One that is cancelled just as it is
//! served leaves its entries for the consumer's next read.

use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use streamlog::{Consumer, Delivery, Fetch, Name, Read, Result, Store, Ticket};

type Deliveries = Pin<Box<dyn Future<Output = Result<Vec<Delivery>>> + Send>>;
type Found = (Name, Vec<Delivery>);
type Key = [Name; 3];

/// The reads that were cancelled, by stream, group and consumer.
#[derive(Default)]
pub struct Interrupted(Mutex<BTreeMap<Key, VecDeque<Deliveries>>>);

fn key(consumer: &Consumer) -> Key {
    [consumer.group().stream().name(), consumer.group().name(), consumer.name()].map(Name::clone)
}

impl Interrupted {
    pub fn has(&self, consumer: &Consumer) -> bool {
        self.0.lock().contains_key(&key(consumer))
    }

    fn pop(&self, consumer: &Consumer) -> Option<Deliveries> {
        let (mut all, key) = (self.0.lock(), key(consumer));
        let mut own = all.remove(&key)?;
        let first = own.pop_front();
        all.extend((!own.is_empty()).then_some((key, own)));
        first
    }

    fn push(&self, consumer: &Consumer, deliveries: Deliveries) {
        self.0.lock().entry(key(consumer)).or_default().push_front(deliveries);
    }
}

/// The read is begun on the store's thread, and may be cancelled before or after.
#[derive(Default)]
struct Slot {
    is_cancelled: bool,
    ticket: Option<Ticket<Vec<Found>>>,
}

impl Slot {
    fn stop_if_cancelled(&self) {
        self.ticket.iter().filter(|_| self.is_cancelled).for_each(Ticket::stop_waiting);
    }
}

pub struct Taking {
    pub store: Store,
    pub consumer: Consumer,
    pub interrupted: Arc<Interrupted>,
    pub read: Read,
    pub count: usize,
    pub no_ack: bool,
}

/// Leaves the read for the next one, if it is dropped before its end.
struct Guard<'a> {
    of: &'a Taking,
    deliveries: Option<Deliveries>,
    /// Unless it has been cancelled before.
    slot: Option<Arc<Mutex<Slot>>>,
}

impl Guard<'_> {
    async fn finish(mut self) -> Result<Vec<Delivery>> {
        let poll = |context: &mut std::task::Context<'_>| {
            self.deliveries
                .as_mut()
                .map_or(Poll::Pending, |deliveries| deliveries.as_mut().poll(context))
        };
        let result = poll_fn(poll).await;
        self.deliveries = None;
        result
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        let Some(mut deliveries) = self.deliveries.take() else { return };
        if let Some(slot) = &self.slot {
            let mut slot = slot.lock();
            slot.is_cancelled = true;
            slot.stop_if_cancelled();
            deliveries = self.of.still_owned(deliveries);
        }
        self.of.interrupted.push(&self.of.consumer, deliveries);
    }
}

impl Taking {
    /// They may be claimed or acknowledged before the next read comes.
    fn still_owned(&self, deliveries: Deliveries) -> Deliveries {
        let (consumer, no_ack) = (self.consumer.clone(), self.no_ack);
        Box::pin(async move {
            let mut found = deliveries.await?;
            let ids = Vec::from_iter(found.iter().map(|delivery| delivery.id));
            if !no_ack && !ids.is_empty() {
                let owned = BTreeSet::from_iter(consumer.submit(|own| own.touch(ids)).await?);
                found.retain(|delivery| owned.contains(&delivery.id));
            }
            Ok(found)
        })
    }

    pub async fn take(self) -> Result<Vec<Delivery>> {
        while let deliveries @ Some(_) = self.interrupted.pop(&self.consumer) {
            // If it has failed, this read is told why by its own attempt.
            let mut found =
                Guard { of: &self, deliveries, slot: None }.finish().await.unwrap_or_default();
            if found.len() > self.count {
                let rest = std::future::ready(Ok(found.split_off(self.count)));
                self.interrupted.push(&self.consumer, self.still_owned(Box::pin(rest)));
            }
            if !found.is_empty() {
                return Ok(found);
            }
        }
        let (slot, [stream, group, name], read) =
            (Arc::<Mutex<Slot>>::default(), key(&self.consumer), self.read);
        let (filled, polled) = (Arc::clone(&slot), Arc::clone(&slot));
        let begun = self.store.submit(move |store| {
            let ticket = store.begin_read_group(group, name, [(stream, Fetch::New)], read);
            let mut slot = filled.lock();
            slot.ticket = Some(ticket);
            slot.stop_if_cancelled();
            Ok(())
        });
        let deliveries = Box::pin(async move {
            begun.await?;
            let found = poll_fn(|context| {
                polled
                    .lock()
                    .ticket
                    .as_mut()
                    .map_or(Poll::Pending, |ticket| Pin::new(ticket).poll(context))
            });
            Ok(found.await?.into_iter().flat_map(|(_, rows)| rows).collect())
        });
        Guard { of: &self, deliveries: Some(deliveries), slot: Some(slot) }.finish().await
    }
}
