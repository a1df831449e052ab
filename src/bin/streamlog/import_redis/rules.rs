//! What a stream has beyond Redis's state, when the source is a streamlog server.

use crate::opening::Result;
use crate::remote::connection::Connection;
use crate::remote::outline::{Outline, Row};
use crate::remote::reply::Reply;
use crate::terminal::counted;
use redis::cmd;
use std::io;
use std::time::Duration;
use streamlog::{DeadLetter, DeliveryRule, Name, Retention, Stream, Timestamp};

type Fields = Vec<(Vec<u8>, Vec<u8>)>;

#[derive(Default)]
pub struct Rules {
    pub retention: Option<Retention>,
    scheduled: Vec<(Timestamp, Fields)>,
    groups: Vec<(Name, Option<DeadLetter>, Option<DeliveryRule>)>,
    paused: Vec<Name>,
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
    /// Each of these forms only shows a rule. FEED has none: with just a key, it sets one.
    pub fn send(connection: &mut Connection, key: &Name, outline: &Outline) -> io::Result<()> {
        let about = |what: &str| cmd("STREAMLOG").arg(what).arg(&key[..]).take();
        connection.send(&about("RETENTION"))?;
        connection.send(about("SCHEDULED").arg("COUNT").arg(i64::MAX))?;
        connection.send(&about("GROUPS"))?;
        for group in &outline.groups {
            connection.send(about("DEADLETTER").arg(&group.name[..]))?;
            connection.send(about("DELIVERY").arg(&group.name[..]))?;
        }
        Ok(())
    }

    pub fn receive(connection: &mut Connection, outline: &Outline) -> io::Result<Self> {
        let mut rules = Self::default();
        rules.retention = rules.read("its retention rule", connection.receive()?, retention);
        rules.scheduled = rules
            .read("its scheduled entries", connection.receive()?, |list| list.each(scheduled))
            .unwrap_or_default();
        let counts = rules.read("its pauses and waiting entries", connection.receive()?, |list| {
            list.each(counts)
        });
        for (name, [waiting, dead, missed, paused]) in counts.unwrap_or_default() {
            rules.missing.extend((waiting > 0).then(|| {
                format!("group {name:?} will not deliver {} that waited for a retry or a key, since a server does not list those", counted(waiting, "entry"))
            }));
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

fn counts(group: Reply) -> Result<(Name, [u64; 4])> {
    let mut record = group.record()?;
    let [waiting, dead, missed, paused] =
        ["waiting", "dead", "missed", "paused"].map(|name| record.get(name, Reply::count));
    Ok((record.get("name", Reply::name)?, [waiting?, dead?, missed?, paused?]))
}

/// A server does not tell whether a stream is a feed, but its entries do.
pub fn has_pointers(stream: &Stream) -> Result<bool> {
    let names = ["stream", "first", "last", "number", "count"].map(str::as_bytes);
    Ok(stream
        .info()?
        .last_entry
        .is_some_and(|entry| entry.fields().map(|(name, _)| name).eq(names)))
}
