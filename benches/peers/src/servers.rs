//! Workloads for RESP servers: how fast they are, and in `scale` how they grow.

use crate::entry::Corpus;
use crate::growth::{Of, growth};
use crate::launch::{Server, Setup, expect};
use crate::report::{Report, Samples};
use crate::{Options, Result, crowds, isolation, migration, rate, scale};
use std::process::Command;
use std::sync::LazyLock;

/// redis-benchmark repeats one entry of the standard shape.
pub const XADD: &str = "XADD s * order_id 1234567 user user1234 event shipped \
                    payload 5f0c9a7be3d14286a09b7c3e51f8d24607ab93ce5d18f462";

type Workload = fn(&Setup) -> Result<Samples>;

#[rustfmt::skip]
const WORKLOADS: &[(&str, &str, Workload)] = &[
    ("server/xadd-always-c1", "always", |s| s.xadd("-c 1 -n 5000")),
    ("server/xadd-always-c50", "always", |s| s.xadd("-c 50 -n 80000")),
    ("server/xadd-always-c50-1000-streams", "always", |s| s.xadd_spread("-c 50 -n 80000 -r 1000")),
    ("server/xadd-always-c50-p16", "always", |s| s.xadd("-c 50 -P 16 -n 500000")),
    ("server/xadd-everysec-c1", "everysec", |s| s.xadd("-c 1 -n 30000")),
    ("server/xadd-everysec-c50", "everysec", |s| s.xadd("-c 50 -n 150000")),
    ("server/xadd-everysec-c50-p16", "everysec", |s| s.xadd("-c 50 -P 16 -n 600000")),
    ("server/tls-always", "always", |s| s.xadd_with_tls("-c 50 -P 16 -n 500000")),
    ("server/tls-everysec", "everysec", |s| s.xadd_with_tls("-c 50 -P 16 -n 600000")),
    ("server/ping-c50", "everysec", |s| s.benchmark(&s.start()?.0, "-c 50 -n 80000", "PING")),
    ("server/xrange-c1", "everysec", |s| s.xrange("-c 1 -n 5000")),
    ("server/xrange-c50", "everysec", |s| s.xrange("-c 50 -n 10000")),
    ("server/cycle-always", "always", |s| s.cycle()),
    ("server/cycle-everysec", "everysec", |s| s.cycle()),
    ("server/streams", "everysec", |s| scale::streams(s, 100_000)),
    ("server/million-streams", "everysec", |s| scale::streams(s, 1_000_000)),
    ("server/even-streams", "everysec", scale::even_streams),
    ("server/pending", "everysec", |s| scale::pending(s, 100, 1)),
    ("server/pending-singly", "everysec", |s| scale::pending(s, 1, 1)),
    ("server/pending-singly-1000", "everysec", |s| scale::pending(s, 1, 1000)),
    ("server/seeks", "everysec", scale::seeks),
    ("server/big", "everysec", scale::big),
    ("server/billion", "everysec", scale::billion),
    ("server/queue", "everysec", scale::queue),
    ("server/trimmed", "everysec", scale::trimmed),
    ("server/empty", "always", scale::empty),
    ("server/crowd-slow-200", "everysec", |s| crowds::on_slow_disk(s, 200)),
    ("server/crowd-slow-20000", "everysec", |s| crowds::on_slow_disk(s, 20_000)),
    ("server/crowd-files", "everysec", crowds::files),
    ("server/crowd-capped", "everysec", crowds::capped),
    ("server/crowd-backup", "everysec", crowds::backup),
    ("server/crowd-readers-5000", "everysec", |s| crowds::readers(s, 5000, 1)),
    ("server/crowd-readers-50", "everysec", |s| crowds::readers(s, 50, 1000)),
    ("server/quiet-crowd", "everysec", crowds::quiet),
    ("server/cost-multi-read", "everysec", isolation::multi_with_reads),
    ("server/cost-multi-minid", "everysec", isolation::multi_with_trims),
    ("server/cost-large-entries", "everysec", isolation::large_entries),
    ("server/cost-acked", "everysec", isolation::acked_trims),
    ("server/stall-bulk-writer", "everysec", isolation::bulk_writer),
    ("server/stall-steady-writer", "everysec", isolation::steady_writer),
    ("server/stall-large-reply", "everysec", isolation::large_reply),
    ("server/stall-expiry", "everysec", isolation::mass_expiry),
    ("server/import-one", "everysec", |s| migration::far_import(s, 1)),
    ("server/import-many", "everysec", |s| migration::far_import(s, 10_000)),
    ("server/growth-streams", "everysec", |s| growth(s, Of::Streams)),
    ("server/growth-groups", "everysec", |s| growth(s, Of::Groups)),
    ("server/growth-consumers", "everysec", |s| growth(s, Of::Consumers)),
    ("server/growth-pending", "everysec", |s| growth(s, Of::Pending)),
    ("server/growth-entry-bytes", "everysec", |s| growth(s, Of::EntryBytes)),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    // Longer streams repeat it.
    let corpus = LazyLock::new(|| Corpus::new(options.entries.min(5_000_000) * 2));
    for _ in 0..options.rounds {
        for (workload, fsync, measure) in WORKLOADS {
            for (name, binary) in options.servers.iter().filter(|s| options.wants(workload, &s.0)) {
                let dir = options.scratch("server")?;
                let setup = Setup { options, name, binary, dir: &dir.0, fsync, corpus: &corpus };
                report.add_all(workload, name, measure(&setup)?);
            }
        }
    }
    Ok(())
}

impl Setup<'_> {
    fn benchmark(&self, server: &Server, load: &str, command: &str) -> Result<Samples> {
        let requests: f64 =
            load.split(' ').skip_while(|word| *word != "-n").nth(1).ok_or("no -n")?.parse()?;
        let before = server.work()?.0;
        let output = Command::new(&self.options.benchmark)
            .args(["-h", "127.0.0.1", "-p", &self.options.port.to_string(), "--csv"])
            .args(load.split(' ').chain(command.split(' ')))
            .output()?;
        let csv = String::from_utf8(output.stdout)?;
        let cells: Vec<_> = csv.lines().last().unwrap_or("").split(',').collect();
        let cell = |at: usize| -> Result<f64> {
            Ok(cells.get(at).ok_or("redis-benchmark gave no result")?.trim_matches('"').parse()?)
        };
        Ok(vec![
            ("requests/s", cell(1)?),
            ("p99 ms", cell(6)?),
            ("CPU µs a request", (server.work()?.0 - before) * 1e3 / requests),
        ])
    }

    fn xadd_spread(&self, load: &str) -> Result<Samples> {
        let (server, _client) = self.start()?;
        self.benchmark(&server, load, &XADD.replacen(" s ", " s__rand_int__ ", 1))
    }

    fn xadd(&self, load: &str) -> Result<Samples> {
        let (server, _client) = self.start()?;
        self.benchmark(&server, load, XADD)
    }

    fn xadd_with_tls(&self, load: &str) -> Result<Samples> {
        let (server, _client) = self.start_with_tls()?;
        let plain = self.benchmark(&server, load, XADD)?;
        let tls = self.benchmark(
            &server,
            &format!("{load} --tls --insecure -p {}", self.options.port + 1),
            XADD,
        )?;
        Ok(vec![
            ("requests/s, plain", plain[0].1),
            ("requests/s, TLS", tls[0].1),
            ("ratio", tls[0].1 / plain[0].1),
            ("CPU µs a request, plain", plain[2].1),
            ("CPU µs a request, TLS", tls[2].1),
        ])
    }

    fn xrange(&self, load: &str) -> Result<Samples> {
        let (server, mut client) = self.start()?;
        self.load(&mut client, 0..100_000, |_| "s".into())?;
        self.benchmark(&server, load, "XRANGE s - + COUNT 100")
    }

    /// One connection: 100 pipelined XADDs, one XREADGROUP, one XACK of the IDs it gave.
    fn cycle(&self) -> Result<Samples> {
        let (_server, mut client) = self.start()?;
        client.call("XGROUP CREATE s g 0 MKSTREAM")?;
        let cycles = rate(self.options.time, 100_000, 1, |i| {
            self.load(&mut client, i * 100..(i + 1) * 100, |_| "s".into())?;
            let ids = client.read_as_group(100)?;
            expect(&mut client, &format!("XACK s g {ids}"), 100)
        })?;
        Ok(vec![("entries/s", cycles * 100.0)])
    }
}
