//! The job of a queue: each worker appends, reads as a group and acknowledges, all durably.

use crate::contenders::{Durability, streamlog::open};
use crate::entry::{Corpus, fields};
use crate::launch::{Setup, expect};
use crate::report::Report;
use crate::resp::Client;
use crate::{Options, Result, rate};
use rusqlite::Connection;
use std::hint::black_box;
use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;
use std::thread;
use streamlog::{Read, Start};

/// With the entries at a time, and the workers.
const WORKLOADS: [(&str, usize, usize); 4] = [
    ("queue/singly-1-worker", 1, 1),
    ("queue/singly-16-workers", 1, 16),
    ("queue/by-100-1-worker", 100, 1),
    ("queue/by-100-16-workers", 100, 16),
];

struct Job<'a> {
    options: &'a Options,
    corpus: &'a Corpus,
    count: usize,
    workers: usize,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let corpus = &Corpus::new(100_000);
    for _ in 0..options.rounds {
        for (workload, count, workers) in WORKLOADS {
            let job = Job { options, corpus, count, workers };
            let mut measure = |name: &str, run: &dyn Fn(&Path) -> Result<f64>| -> Result<()> {
                if options.wants(workload, name) {
                    report.add(workload, name, "entries/s", run(&options.scratch("queue")?.0)?);
                }
                Ok(())
            };
            measure("streamlog", &|dir| job.streamlog(dir))?;
            measure("sqlite", &|dir| job.sqlite(dir))?;
            for (name, binary) in &options.servers {
                let setup = |dir: &Path| {
                    job.server(&Setup { options, name, binary, dir, fsync: "always", corpus })
                };
                measure(&format!("{name} server"), &setup)?;
            }
        }
    }
    Ok(())
}

impl Job<'_> {
    /// `begin` gives a worker's round, which appends these entries, and tells how many it has done.
    fn rate<R: FnMut(Range<usize>) -> Result<usize>>(
        &self,
        begin: impl Fn(usize) -> Result<R> + Sync,
    ) -> Result<f64> {
        let work = |worker: usize| {
            let mut round = begin(worker)?;
            rate(self.options.time, usize::MAX, 1, |i| {
                match round(i * self.count..(i + 1) * self.count)? {
                    done if done == self.count => Ok(()),
                    done => Err(format!("{done} of {} were done", self.count).into()),
                }
            })
        };
        let rounds = thread::scope(|scope| {
            let workers =
                Vec::from_iter((0..self.workers).map(|worker| scope.spawn(move || work(worker))));
            workers.into_iter().map(|worker| worker.join().unwrap()).sum::<Result<f64>>()
        })?;
        Ok(rounds * self.count as f64)
    }

    fn streamlog(&self, dir: &Path) -> Result<f64> {
        let group = &open(dir, Durability::Synced)?.stream("s").create_group("g", Start::End)?;
        self.rate(|worker| {
            let consumer = group.consumer(worker.to_string());
            Ok(move |entries: Range<usize>| {
                group.stream().append_many(entries.map(|n| fields(self.corpus.get(n))))?;
                Ok(group.ack(&consumer.read(Read::new().count(self.count))?)? as usize)
            })
        })
    }

    /// One connection, as writers exclude each other anyway. Each step is one transaction.
    fn sqlite(&self, dir: &Path) -> Result<f64> {
        let db = Connection::open(dir.join("db"))?;
        db.pragma_update(None, "journal_mode", "WAL")?;
        db.pragma_update(None, "synchronous", "FULL")?;
        db.execute_batch(
            "CREATE TABLE jobs (id INTEGER PRIMARY KEY, owner INTEGER, entry BLOB);
             CREATE INDEX by_owner ON jobs (owner, id)",
        )?;
        let db = &Mutex::new(db);
        let add = |entries: Range<usize>| -> Result<()> {
            let db = db.lock().unwrap();
            let (transaction, mut insert) = (
                db.unchecked_transaction()?,
                db.prepare_cached("INSERT INTO jobs (entry) VALUES (?)")?,
            );
            entries.into_iter().try_for_each(|n| insert.execute([self.corpus.get(n)]).map(drop))?;
            Ok(transaction.commit()?)
        };
        let take = |worker: i64| -> Result<()> {
            let db = db.lock().unwrap();
            let mut take = db.prepare_cached(
                "UPDATE jobs SET owner = ?
                 WHERE id IN (SELECT id FROM jobs WHERE owner IS NULL ORDER BY id LIMIT ?) RETURNING entry",
            )?;
            let mut rows = take.query([worker, self.count as i64])?;
            while let Some(row) = rows.next()? {
                black_box(row.get_ref(0)?);
            }
            Ok(())
        };
        self.rate(|worker| {
            Ok(move |entries| {
                add(entries).and_then(|()| take(worker as i64))?;
                Ok(db
                    .lock()
                    .unwrap()
                    .prepare_cached("DELETE FROM jobs WHERE owner = ?")?
                    .execute([worker as i64])?)
            })
        })
    }

    fn server(&self, setup: &Setup) -> Result<f64> {
        let (_server, mut client) = setup.start()?;
        client.call("XGROUP CREATE s g 0 MKSTREAM")?;
        self.rate(|_| {
            let mut client = Client::connect(self.options.port)?;
            Ok(move |entries| {
                setup.load(&mut client, entries, |_| "s".into())?;
                let ids = client.read_as_group(self.count)?;
                expect(&mut client, &format!("XACK s g {ids}"), self.count).map(|()| self.count)
            })
        })
    }
}
