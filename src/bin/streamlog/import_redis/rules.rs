//! What a stream has beyond Redis's state, when the source is a streamlog server.

use crate::opening::Result;
use crate::remote::connection::Connection;
use crate::remote::outline::{Outline, Row};
use crate::remote::reply::Reply;
use crate::terminal::counted;
use redis::cmd;
use std::io;
use std::time::Duration;
use streamlog::{DeadLetter, DeliveryRule, Name, PendingEntry, Retention, Stream, Timestamp};

type Fields = Vec<(Vec<u8>, Vec<u8>)>;

#[derive(Default)]
pub struct Rules {
    pub retention: Option<Retention>,
    scheduled: Vec<(Timestamp, Fields)>,
    groups: Vec<(Name, Option<DeadLetter>, Option<DeliveryRule>)>,
    paused: Vec<Name>,
    waiting: Vec<(Name, Vec<PendingEntry>)>,
    /// What the source has and does not show, without which the copy behaves differently.
    pub missing: Vec<String>,
    /// Likewise, where that does no harm.
    pub remarks: Vec<String>,
}

fn millis(reply: Reply) -> Result<Duration> {
    reply.count().map(Duration::from_millis)
}

fn retention(reply: Reply) -> Result<Retention> {
    let (mut record, mut rule) = (reply.record()?, Retention::new());
    rule.max_age = record.optional("maxage", millis)?;
    rule.max_bytes = record.optional("maxbytes", Reply::count)?;
    rule.max_len = record.optional("maxlen", Reply::count)?;
    rule.acked = record.get("acked", Reply::count)? != 0;
    Ok(rule)
}

fn dead_letter(reply: Reply) -> Result<DeadLetter> {
    let mut record = reply.record()?;
    Ok(DeadLetter::new(record.get("max", Reply::count)?, record.get("target", Reply::name)?))
}

fn delivery(reply: Reply) -> Result<DeliveryRule> {
    let (mut record, mut rule) = (reply.record()?, DeliveryRule::new());
    rule.ack_wait = record.optional("ackwait", millis)?;
    rule.order_by = record.optional("orderby", Reply::name)?;
    if let Some([first, max]) = record.optional("backoff", Reply::items)? {
        rule = rule.backoff(millis(first)?, millis(max)?);
    }
    if let Some([field, values]) = record.optional("filter", Reply::items)? {
        rule = rule.filter(field.name()?, values.each(Reply::name)?);
    }
    Ok(rule)
}

fn scheduled(reply: Reply) -> Result<(Timestamp, Fields)> {
    let [token, due, words] = reply.items()?;
    let row = Row::parse(Reply::List(vec![token, words]))?;
    let fields = row.fields().map(|(name, value)| (name.into(), value.into())).collect();
    Ok((Timestamp::from_millis(due.count()?), fields))
}

impl Rules {
    /// Each of these forms only shows a rule.
    pub fn send(connection: &mut Connection, key: &Name, outline: &Outline) -> io::Result<()> {
        let about = |what: &str| cmd("STREAMLOG").arg(what).arg(&key[..]).take();
        connection.send(&about("RETENTION"))?;
        connection.send(about("SCHEDULED").arg("COUNT").arg(i64::MAX))?;
        connection.send(&about("FEEDRULE"))?;
        connection.send(&about("GROUPS"))?;
        for group in &outline.groups {
            connection.send(about("DEADLETTER").arg(&group.name[..]))?;
            connection.send(about("DELIVERY").arg(&group.name[..]))?;
            connection.send(about("WAITING").arg(&group.name[..]).arg("COUNT").arg(i64::MAX))?;
        }
        Ok(())
    }

    pub fn receive(connection: &mut Connection, outline: &Outline) -> io::Result<Self> {
        let mut rules = Self::default();
        rules.retention = rules.read("its retention rule", connection.receive()?, retention);
        rules.scheduled = rules
            .read("its scheduled entries", connection.receive()?, |list| list.each(scheduled))
            .unwrap_or_default();
        if let Some(pattern) = rules.read("its feed rule", connection.receive()?, Reply::name) {
            rules.missing.push(format!("it is a feed of {pattern:?}, whose pointers have the source's numbers for streams; make a new feed with STREAMLOG FEED"));
        }
        let counts = rules.read("its pauses", connection.receive()?, |list| list.each(counts));
        for (name, [dead, missed, paused]) in counts.unwrap_or_default() {
            rules.remarks.extend(
                (dead > 0 || missed > 0)
                    .then(|| format!("the counts of dead and missed entries of group {name:?}")),
            );
            rules.paused.extend((paused > 0).then_some(name));
        }
        if !rules.scheduled.is_empty() {
            rules.remarks.push("the tokens of its scheduled entries, which get new ones".into());
        }
        for name in outline.groups.iter().map(|group| &group.name) {
            let dead = rules.read(
                &format!("the dead-letter rule of group {name:?}"),
                connection.receive()?,
                dead_letter,
            );
            let delivery = rules.read(
                &format!("the delivery rule of group {name:?}"),
                connection.receive()?,
                delivery,
            );
            let waiting = rules.read(
                &format!("the waiting entries of group {name:?}"),
                connection.receive()?,
                |list| list.each(waiting),
            );
            if let Some(entries) = waiting.filter(|entries| !entries.is_empty()) {
                let count = counted(entries.len() as u64, "entry");
                match delivery {
                    Some(_) => rules
                        .remarks
                        .push(format!("any backoff of {count} that waited in group {name:?}")),
                    None => rules.missing.push(format!(
                        "only a claim will deliver {count} that waited in group {name:?}"
                    )),
                }
                rules.waiting.push((name.clone(), entries));
            }
            rules.groups.push((name.clone(), dead, delivery));
        }
        Ok(rules)
    }

    fn read<T>(
        &mut self,
        what: &str,
        reply: Reply,
        parse: impl FnOnce(Reply) -> Result<T>,
    ) -> Option<T> {
        // An earlier version lacks the feature with the command.
        let reply = reply
            .optional()
            .filter(|reply| !reply.is_gone() && !reply.is_error(&["unknown subcommand"]))?;
        parse(reply)
            .map_err(|error| self.missing.push(format!("{what} cannot be read: {error}")))
            .ok()
    }

    /// All but the retention rule. The groups must be new, and have their pending entries.
    pub fn apply(&self, stream: &Stream) -> Result<()> {
        // They come as released entries, which a delivery rule gives out at once and in order by key.
        for (name, entries) in &self.waiting {
            let group = stream.group(name);
            let cursor = group.info()?.cursor;
            group.restore_pending(
                entries.iter().filter(|entry| entry.id <= cursor || entry.deliveries > 0).cloned(),
            )?;
        }
        for (name, dead_letter, delivery) in &self.groups {
            stream.group(name).set_dead_letter(dead_letter.clone())?;
            stream.group(name).set_delivery(delivery.clone())?;
        }
        for group in self.paused.iter().map(|name| stream.group(name)) {
            // It may have been made after the outline.
            group.exists()?.then(|| group.pause()).transpose()?;
        }
        let own = stream.scheduled(usize::MAX)?;
        if !own
            .iter()
            .map(|entry| (&entry.due, &entry.fields))
            .eq(self.scheduled.iter().map(|(due, fields)| (due, fields)))
        {
            own.iter().try_for_each(|entry| stream.unschedule(entry.token).map(drop))?;
            self.scheduled
                .iter()
                .try_for_each(|(due, fields)| stream.schedule_at(*due, fields).map(drop))?;
        }
        Ok(())
    }
}

fn counts(group: Reply) -> Result<(Name, [u64; 3])> {
    let mut record = group.record()?;
    let [dead, missed, paused] =
        ["dead", "missed", "paused"].map(|name| record.get(name, Reply::count));
    Ok((record.get("name", Reply::name)?, [dead?, missed?, paused?]))
}

fn waiting(row: Reply) -> Result<PendingEntry> {
    let [id, _due, deliveries] = row.items()?;
    Ok(PendingEntry::new(id.id()?, None, Timestamp::default(), deliveries.count()?))
}
