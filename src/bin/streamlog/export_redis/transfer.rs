//! Exports a batch of streams to one server. Each is built as a draft, checked, and then renamed,
//! so that under its own name it is whole or absent.

use super::draft::Draft;
use super::pipeline::Pipeline;
use super::snapshot::Snapshot;
use crate::opening::Result;
use crate::remote::outline::Outline;
use crate::remote::reply::Reply;
use crate::remote::server::{Mode, Server};
use crate::remote::slots;
use indicatif::ProgressBar;
use redis::cmd;
use std::io;
use std::time::SystemTime;
use streamlog::{Name, Store};

/// It follows the stream's name, so that a user who is limited to some keys may write it too.
const DRAFT: &str = ":streamlog-export-in-progress";
const TAKEN: &str = "the server has a key of that name; --replace would overwrite it";

/// A store that nobody writes keeps such a stream.
#[derive(Debug, thiserror::Error)]
#[error("it has expired")]
pub struct Expired;

pub struct Transfer<'a> {
    pub server: &'a mut Server,
    pub store: &'a Store,
    pub bar: &'a ProgressBar,
    pub may_replace: bool,
}

impl Transfer<'_> {
    /// An outcome for each stream. The outer error ends the run.
    pub fn streams(&mut self, names: &[Name]) -> Result<Vec<Result<Snapshot>>> {
        let draft = |name: &Name| match self.server.mode {
            Mode::Cluster => slots::beside(name, DRAFT),
            _ => [name, DRAFT.as_bytes()].concat(),
        };
        let drafts = Vec::from_iter(names.iter().map(draft));
        let mut outcomes = self.build(names, &drafts)?;
        for (outcome, copy) in outcomes.iter_mut().zip(Outline::ask_all(self.server, &drafts)?) {
            let check = |stream: &mut Snapshot| {
                stream.check(&copy?.ok_or("the server has dropped its copy")?)
            };
            if let Ok(Err(error)) = outcome.as_mut().map(check) {
                *outcome = Err(error);
            }
        }
        self.publish(names, &drafts, &mut outcomes)?;
        let failed = drafts.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_err());
        self.server.connection.ask_all(failed.map(|(draft, _)| cmd("DEL").arg(draft).take()))?;
        Ok(outcomes)
    }

    fn build(&mut self, names: &[Name], drafts: &[Vec<u8>]) -> Result<Vec<Result<Snapshot>>> {
        let found = self
            .server
            .connection
            .ask_all(names.iter().map(|name| cmd("EXISTS").arg(&name[..]).take()))?;
        let (has_counters, has_nack) = (self.server.has_counters, self.server.has_nack);
        let (mut out, mut outcomes) = (Pipeline::new(&mut self.server.connection), Vec::new());
        for ((name, key), found) in names.iter().zip(drafts).zip(found) {
            out.stream = outcomes.len();
            let build = || -> Result<Snapshot> {
                // If the user may not ask, RENAMENX still refuses.
                if !self.may_replace && found.count().is_ok_and(|count| count > 0) {
                    return Err(TAKEN.into());
                }
                let (stream, entries) =
                    Snapshot::take(self.store, &self.store.stream(name), has_nack)?;
                if stream.expires_at.is_some_and(|at| at < SystemTime::now().into()) {
                    return Err(Expired.into());
                }
                self.bar.inc_length(stream.len);
                Draft { key, out: &mut out, has_counters }
                    .build(&stream, entries, self.bar)
                    .map(|()| stream)
            };
            match build() {
                Err(error) if error.is::<io::Error>() => return Err(error),
                outcome => outcomes.push(outcome),
            }
        }
        for (at, error) in out.finish()? {
            outcomes[at] = Err(error.into());
        }
        Ok(outcomes)
    }

    fn publish(
        &mut self,
        names: &[Name],
        drafts: &[Vec<u8>],
        outcomes: &mut [Result<Snapshot>],
    ) -> Result<()> {
        let rename = if self.may_replace { "RENAME" } else { "RENAMENX" };
        // The expiry comes in a round of its own, so that no stream is published without it.
        for is_rename in [false, true] {
            let command = |((name, draft), stream): ((&Name, &Vec<u8>), &Snapshot)| match is_rename
            {
                true => Some(cmd(rename).arg(draft).arg(&name[..]).take()),
                false => {
                    Some(cmd("PEXPIREAT").arg(draft).arg(stream.expires_at?.as_millis()).take())
                }
            };
            let all = names.iter().zip(drafts).zip(outcomes.iter_mut());
            let (commands, slots): (Vec<_>, Vec<_>) = all
                .filter_map(|(keys, outcome)| {
                    Some((command((keys, outcome.as_ref().ok()?))?, outcome))
                })
                .unzip();
            for (slot, reply) in slots.into_iter().zip(self.server.connection.ask_all(commands)?) {
                match reply.checked() {
                    Ok(Reply::Integer(0)) if is_rename => *slot = Err(TAKEN.into()),
                    Err(error) => *slot = Err(error),
                    Ok(_) => {}
                }
            }
        }
        Ok(())
    }
}
