//! Three nodes on 127.0.0.1 that sync each write: streamlog's, and NATS JetStream's. Clients are threads
//! with a connection each, to the leader.

use crate::launch::{Server, wait_for};
use crate::report::Report;
use crate::servers::XADD;
use crate::{Options, Result, nats, rate, resp};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

/// Each with its clients, and how many appends each has under way.
const APPENDS: [(&str, usize, usize); 3] = [
    ("cluster/append-c1", 1, 1),
    ("cluster/append-c50", 50, 1),
    ("cluster/append-c50-p16", 50, 16),
];
const CYCLE: usize = 100;
const PATIENCE: Duration = Duration::from_secs(60);

trait Queue: Send + Sized {
    /// The command for node `id`, of 1 to 3. Its clients' port is `port + id`, and its peers' 3 more.
    fn node(binary: &Path, dir: &Path, port: u16, id: u16) -> Result<Command>;
    /// Creates the stream and its group, and returns the leader's port. It fails until the cluster is up.
    fn prepare(port: u16) -> Result<u16>;
    fn connect(port: u16) -> Result<Self>;
    /// Pipelined.
    fn append(&mut self, count: usize) -> Result<()>;
    /// Reads them as the group, and waits for their acknowledgement.
    fn consume(&mut self, count: usize) -> Result<()>;
}

impl Queue for resp::Client {
    fn node(binary: &Path, dir: &Path, port: u16, id: u16) -> Result<Command> {
        fs::write(dir.join(format!("{id}.secret")), "a secret that is made up")?;
        let nodes = [1, 2, 3].map(|id| format!("{id}=127.0.0.1:{}", port + 3 + id)).join(",");
        let flags = format!(
            "serve --dir d{id} --port {} --node-id {id} --cluster {nodes} --cluster-secret-file {id}.secret",
            port + id
        );
        let mut command = Command::new(binary);
        command.args(flags.split(' '));
        Ok(command)
    }

    fn prepare(port: u16) -> Result<u16> {
        let address =
            Self::connect(port + 1)?.call("SENTINEL GET-MASTER-ADDR-BY-NAME streamlog")?;
        let leader = address.list().get(1).ok_or("no leader")?.text().parse()?;
        let mut client = Self::connect(leader)?;
        client.call("XGROUP CREATE s g 0 MKSTREAM")?;
        client.call("WAIT 2 0").map(|_| leader)
    }

    fn connect(port: u16) -> Result<Self> {
        Self::connect(port)
    }

    fn append(&mut self, count: usize) -> Result<()> {
        self.call_many(count, |_| XADD.into())
    }

    fn consume(&mut self, count: usize) -> Result<()> {
        let ids = self.read_as_group(count)?;
        crate::launch::expect(self, &format!("XACK s g {ids}"), count)
    }
}

impl Queue for nats::Client {
    fn node(binary: &Path, dir: &Path, port: u16, id: u16) -> Result<Command> {
        let routes = [1, 2, 3].map(|id| format!("nats://127.0.0.1:{}", port + 3 + id)).join(",");
        let settings = format!(
            "server_name: n{id}\nlisten: 127.0.0.1:{}\njetstream {{ store_dir: d{id}, sync_interval: always }}\n\
             cluster {{ name: peers, listen: 127.0.0.1:{}, routes: [{routes}] }}\n",
            port + id,
            port + 3 + id
        );
        fs::write(dir.join(format!("{id}.conf")), settings)?;
        let mut command = Command::new(binary);
        command.args(["-c", &format!("{id}.conf")]);
        Ok(command)
    }

    fn prepare(port: u16) -> Result<u16> {
        let mut client = Self::connect(port + 1, Duration::from_secs(1))?;
        let stream = client
            .call("$JS.API.STREAM.CREATE.s", r#"{"name":"s","storage":"file","num_replicas":3}"#)?;
        client.call(
            "$JS.API.CONSUMER.CREATE.s.g",
            r#"{"stream_name":"s","config":{"durable_name":"g","ack_policy":"explicit"}}"#,
        )?;
        (1..=3)
            .find(|id| stream.contains(&format!(r#""leader":"n{id}""#)))
            .map(|id| port + id)
            .ok_or(stream.into())
    }

    fn connect(port: u16) -> Result<Self> {
        Self::connect(port, PATIENCE)
    }

    fn append(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.send("s", &XADD["XADD s * ".len()..]))?;
        (0..count).try_for_each(|_| self.receive().map(drop))
    }

    fn consume(&mut self, count: usize) -> Result<()> {
        self.send("$JS.API.CONSUMER.MSG.NEXT.s.g", &format!(r#"{{"batch":{count}}}"#))?;
        let messages = (0..count).map(|_| self.receive()).collect::<Result<Vec<_>>>()?;
        messages.iter().try_for_each(|message| self.send(&message.reply_to, "+ACK"))?;
        (0..count).try_for_each(|_| self.receive().map(drop))
    }
}

fn measure<Q: Queue>(
    options: &Options,
    (name, binary): (&str, &Path),
    report: &mut Report,
) -> Result<()> {
    let workloads = [("cluster/cycle", 1, CYCLE)].into_iter().chain(APPENDS);
    for (workload, clients, depth) in
        workloads.filter(|(workload, ..)| options.wants(workload, name))
    {
        // Never load a server that someone else started.
        (1..=6).try_for_each(|more| {
            TcpListener::bind((Ipv4Addr::LOCALHOST, options.port + more)).map(drop)
        })?;
        let (dir, binary) = (options.scratch("cluster")?, std::path::absolute(binary)?);
        let start =
            |id| Server::spawn(Q::node(&binary, &dir.0, options.port, id)?.current_dir(&dir.0));
        let _nodes = (1..=3).map(start).collect::<Result<Vec<_>>>()?;
        let leader = wait_for(|| Ok(Q::prepare(options.port).ok()))?;
        let mut clients = (0..clients).map(|_| Q::connect(leader)).collect::<Result<Vec<_>>>()?;
        let work = |client: &mut Q| {
            rate(options.time, 1_000_000, 1, |_| {
                client.append(depth)?;
                if depth == CYCLE { client.consume(depth) } else { Ok(()) }
            })
        };
        let rates = thread::scope(|scope| {
            let threads =
                Vec::from_iter(clients.iter_mut().map(|client| scope.spawn(|| work(client))));
            threads
                .into_iter()
                .map(|thread| thread.join().map_err(|_| "a client panicked")?)
                .sum::<Result<f64>>()
        });
        report.add(workload, name, "entries/s", rates? * depth as f64);
    }
    Ok(())
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let Some(nats) = &options.nats else { return Ok(()) };
    for _ in 0..options.rounds {
        for (name, binary) in
            options.servers.iter().filter(|(name, _)| name.starts_with("streamlog"))
        {
            measure::<resp::Client>(options, (name, binary), report)?;
        }
        measure::<nats::Client>(options, ("nats", nats), report)?;
    }
    Ok(())
}
