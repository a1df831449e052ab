//! Blocking reads. They never time out, and each step waits until every reader has either been
//! answered or is known to be blocked, so no race decides who gets what.

use crate::resp::{Client, Value};
use crate::run::Run;
use crate::servers::poll;
use crate::words::Command;

/// The name that a reader takes, by a command pipelined behind its read.
const ANSWERED: &str = "answered";

fn is_blocked(observer: &mut Client, id: i64) -> bool {
    poll("a reader to block or be answered", || {
        let line = observer.call(&["CLIENT", "LIST", "ID", &id.to_string()]).text();
        let is_blocked = line.split(' ').any(|it| it.starts_with("flags=") && it.contains('b'));
        (is_blocked || line.contains(&format!(" name={ANSWERED} "))).then_some(is_blocked)
    })
}

impl Run {
    pub fn block(&mut self, link: usize) {
        let read = self.generator().blocking_read();
        let mut situation = self.situation(link);
        situation.may_block = true;
        // In Redis, a reader that is woken in vain on one stream loses its place on its others.
        let is_wide = |read: &Command| read.places(">").count() > 1;
        let mut waiting = self.links.iter().filter_map(|link| link.blocked.as_ref());
        let competes =
            waiting.any(|other| other.has("GROUP") && (is_wide(other) || is_wide(&read)));
        if !situation.allows(&read) || competes && read.has("GROUP") {
            return;
        }
        self.note(format!("{link}: {read}"));
        let rename = |name: &str| Command::new("CLIENT SETNAME {}", &[name.as_bytes()]);
        self.links[link].call(&rename("reading"));
        self.links[link].send(&[read.encode(), rename(ANSWERED).encode()].concat());
        self.links[link].blocked = Some(read.clone());
        if self.settle(link) {
            self.count("reads that blocked");
        }
        self.check_named(&[read]);
    }

    pub fn settle_readers(&mut self) {
        let mut answered = Vec::new();
        for link in 0..self.links.len() {
            let Some(read) = self.links[link].blocked.clone() else { continue };
            if !self.settle(link) {
                self.count("blocked reads woken");
                answered.push(read);
            }
        }
        self.check_named(&answered);
    }

    /// Checks the reader's reply, or that it waits on both servers. Tells whether it waits.
    fn settle(&mut self, link: usize) -> bool {
        let ([ours, redis], ids) = (&mut self.observer.ends, self.links[link].ids);
        if is_blocked(redis, ids[1]) {
            let is_blocked = is_blocked(ours, ids[0]);
            assert!(
                is_blocked,
                "only streamlog answers {link}: {:?}",
                self.links[link].ends[0].receive()
            );
            return true;
        }
        self.take_answer(link);
        false
    }

    fn take_answer(&mut self, link: usize) {
        let read = self.links[link].blocked.take().unwrap();
        self.note(format!("{link} is answered: {read}"));
        let replies = self.links[link].receive();
        self.check(&read, &[], &replies);
        assert_eq!(self.links[link].receive(), [Value::simple("OK"), Value::simple("OK")]);
    }

    pub fn unblock_any(&mut self) {
        let link = self.rng.usize(..self.links.len());
        let how = self.rng.choice(["", "TIMEOUT", "ERROR"]).unwrap();
        self.note(format!("unblock {link} {how}"));
        let is_blocked = self.links[link].blocked.is_some();
        for (observer, id) in self.observer.ends.iter_mut().zip(self.links[link].ids) {
            let command = Command::new(&format!("CLIENT UNBLOCK {id} {how}"), &[]);
            assert_eq!(observer.call(&command.0), Value::Integer(is_blocked.into()));
        }
        if is_blocked {
            self.take_answer(link);
        }
    }
}
