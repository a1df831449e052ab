//! Steps whose outcome may differ between the servers. Each checks a contract, and then brings
//! both to the same state.

use crate::resp::Value;
use crate::run::Run;
use crate::servers::{now, poll};
use crate::state::{id, ids};
use crate::words::{Command, Id};

/// How many entries more than the exact trim an approximate one may leave.
const LEEWAY: usize = 100;

pub struct ApproximateTrim {
    /// An XTRIM or an XADD.
    pub command: Command,
    /// The XTRIM that finishes its work.
    pub exact: Command,
    pub limit: Option<usize>,
}

impl Run {
    pub fn trim_approximately(&mut self, link: usize) {
        let ApproximateTrim { command, exact, limit } = self.generator().approximate_trim();
        let key = command.word(1);
        // A reader would be woken by an entry that only one of the servers has kept.
        let is_read = |read: &Command| read.0.iter().any(|word| word == key);
        if self.links.iter().any(|link| link.blocked.as_ref().is_some_and(is_read))
            || self.situation(link).trims_past_old_ids(&exact)
        {
            return;
        }
        self.note(format!("{link}: {command}, and then {exact}"));
        let mut before = self.streams.get(key).map(|stream| stream.ids.clone()).unwrap_or_default();
        let replies = self.links[link].call(&command);
        let reported = match &replies {
            [Value::Integer(count), Value::Integer(_)] => Some(*count as usize),
            _ => None,
        };
        if reported.is_none() {
            self.check(&command, &[], &replies);
            let Value::Bulk(_) = replies[1] else { return };
            before.push(id(&replies[1]));
        }
        let missing = |run: &mut Self| -> Vec<Id> {
            let left = ids(&run.observer.ends[0].call(&[b"XRANGE", key, b"-", b"+"]));
            before.iter().filter(|id| left.binary_search(id).is_err()).copied().collect()
        };
        let removed = missing(self);
        self.observer.call(&exact);
        let due = missing(self);
        self.check_stream(key);
        let count = removed.len();
        assert!(due.starts_with(&removed), "removed {removed:?}, not the oldest of {due:?}");
        assert!(reported.is_none_or(|reported| reported == count), "{reported:?}, not {count}");
        assert!(limit.is_none_or(|limit| count <= limit), "removed {count}");
        assert!(due.len() - count <= LEEWAY || limit == Some(count), "removed only {count}");
        self.count("approximate trims");
    }

    pub fn append_by_the_clock(&mut self) {
        self.note("XADD clock * f v".into());
        let before = now();
        let replies = self.observer.call(&Command::new("XADD clock * f v", &[]));
        let (ms, seq) = id(&replies[0]);
        assert!((before..=now()).contains(&(ms as i64)) && seq == 0, "{replies:?} at {before}");
        assert_eq!(self.observe("DEL clock", &[]), Value::Integer(1));
    }

    /// Gives a stream a moment to live, and waits until it is gone.
    pub fn let_expire(&mut self) {
        let key = self.generator().key;
        self.observe("PEXPIRE {} 2", &[key]);
        let exists = Command::new("EXISTS {}", &[key]);
        let is_gone = |replies: [Value; 2]| replies.iter().all(|reply| reply.integer() == 0);
        poll("a stream to expire", || is_gone(self.observer.call(&exists)).then_some(()));
        self.settle_readers();
        self.check_stream(key);
    }
}
