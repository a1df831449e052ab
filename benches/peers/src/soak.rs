//! Uses all features at once and at a steady pace, to show whether heap, descriptors and disk level off.
//! A server with tiering and a cluster run side by side, each with a prefix in a MinIO on loopback.

use crate::launch::{Server, wait_for};
use crate::minio::{BUCKET, Minio};
use crate::report::Report;
use crate::resp::Client;
use crate::{Options, Result, disk_usage};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

const MIB: f64 = (1 << 20) as f64;
/// The run is reported in this many parts, each with the most that was seen in it.
const PARTS: u32 = 6;
const STEP: Duration = Duration::from_millis(20);
/// Short enough that all history comes to be removed many times over.
const FLAGS: &str =
    "--restore-window 1m --compression lz4 --segment-size 2MiB --journal-size 4MiB --max-disk 1GiB";

const RULES: [&str; 11] = [
    "XGROUP CREATE jobs g 0 MKSTREAM",
    "STREAMLOG DELIVERY jobs g ACKWAIT 2000 BACKOFF 50 400 ORDERBY key FILTER kind 1 wanted",
    "STREAMLOG DEADLETTER jobs g 3 dead",
    "STREAMLOG RETENTION jobs MAXLEN 0 ACKED",
    "XADD dead * a b",
    "STREAMLOG RETENTION dead MAXLEN 1000",
    "XADD history * a b",
    "STREAMLOG RETENTION history MAXAGE 120000",
    "STREAMLOG FEED feed MATCH user-*",
    "STREAMLOG RETENTION feed MAXAGE 60000",
    "XGROUP CREATE history g 0",
];

/// The `n`th round of a client's work.
fn step(client: &mut Client, n: usize) -> Result<()> {
    let noise = String::from_iter(
        (0..1000).map(|at: usize| char::from(b'a' + (((n + at) * 2_654_435_761) >> 9) as u8 % 26)),
    );
    client.call_many(20, |_| format!("XADD history * n {n} noise {noise}"))?;
    client.call_many(10, |at| match at {
        0 => format!("STREAMLOG SCHEDULE jobs IN 3000 kind wanted key {n}"),
        1 => format!("XADD jobs * kind other key {n}"),
        _ => format!("XADD jobs IDMP p{at} {n} * kind wanted key {}", (n * 10 + at) % 500),
    })?;
    let each = [
        "MULTI".into(),
        format!("XADD session-{n} * a b"),
        format!("PEXPIRE session-{n} 30000"),
        // Trimmed entries stay in memory until their block is full, so these fill one every few minutes.
        format!("XADD user-{} MAXLEN 3 * n {n} noise {}", n % 100, &noise[..200]),
        "PUBLISH news hello".into(),
        "EXEC".into(),
        "XREADGROUP GROUP g c COUNT 100 NOACK STREAMS history >".into(),
        "XREAD BLOCK 1 STREAMS quiet $".into(),
    ];
    client.call_many(each.len(), |at| each[at].clone())?;
    let reply = client.call("XREADGROUP GROUP g c COUNT 100 BLOCK 10 STREAMS jobs >")?;
    let jobs = reply.list().first().map_or(&[][..], |stream| stream.list()[1].list());
    client.call_many(jobs.len(), |at| match (jobs[at].list()[0].text(), (n + at) % 10) {
        (id, 0..3) => format!("XNACK jobs g FAIL IDS 1 {id}"),
        (id, _) => format!("XACK jobs g {id}"),
    })?;
    if n.is_multiple_of(100) {
        // With tiering, this is cold.
        client.call("XRANGE history - + COUNT 1000")?;
    }
    Ok(())
}

/// Connects to whichever of `ports` takes writes.
fn connect(ports: &[u16]) -> Result<Client> {
    let leads = |port: &u16| {
        Client::connect(*port).and_then(|mut own| own.call("DBSIZE").map(|_| own)).ok()
    };
    wait_for(|| Ok(ports.iter().find_map(leads)))
}

/// Each minute it makes a backup, and has a cluster change its leader.
fn load(ports: &[u16], backups: &Path, time: Duration) -> Result<usize> {
    let (mut client, start, mut n) = (connect(ports)?, Instant::now(), 0);
    RULES.iter().try_for_each(|rule| client.call(rule).map(drop))?;
    while start.elapsed() < time {
        n += 1;
        step(&mut client, n)?;
        if n.is_multiple_of(3000) {
            client.call("STREAMLOG BACKUP latest")?;
            fs::remove_dir_all(backups.join("latest"))?;
            if ports.len() > 1 {
                client.call("STREAMLOG TRANSFER")?;
            }
        }
        if n.is_multiple_of(50) {
            client = connect(ports)?;
        }
        thread::sleep((STEP * n as u32).saturating_sub(start.elapsed()));
    }
    Ok(n)
}

fn start(binary: &Path, dir: &Path, minio: &Minio, flags: String) -> Result<Server> {
    let mut command = Command::new(std::path::absolute(binary)?);
    command.current_dir(dir).arg("serve").args(FLAGS.split(' ')).args(flags.split(' '));
    Server::spawn(command.envs(minio.environment()))
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (Some(minio), Some((name, binary))) = (&options.minio, options.servers.first()) else {
        return Ok(());
    };
    if !options.is_named("soak/") {
        return Ok(());
    }
    let (port, scratch) = (options.port, options.scratch("soak")?);
    // Never load a server that someone else started.
    (0..=6).try_for_each(|more| TcpListener::bind((Ipv4Addr::LOCALHOST, port + more)).map(drop))?;
    let (dir, minio) = (&scratch.0, Minio::start(minio, &scratch.0.join("minio"))?);
    fs::write(dir.join("secret"), "a secret that is made up")?;
    let nodes = [1, 2, 3].map(|id| format!("{id}=127.0.0.1:{}", port + 3 + id)).join(",");
    let flags = |id: u16| {
        let (group, own) = match id {
            // The default cache would take most of the run to fill.
            0 => ("single", "--local-bytes 2MiB --remote-cache 4MiB".into()),
            _ => (
                "cluster",
                format!("--node-id {id} --cluster {nodes} --cluster-secret-file secret"),
            ),
        };
        format!(
            "--dir d{id} --port {} --remote s3://{BUCKET}/{group} --backup-dir {group} {own}",
            port + id
        )
    };
    let servers =
        (0..4).map(|id| start(binary, dir, &minio, flags(id))).collect::<Result<Vec<_>>>()?;
    let look = |id: usize| -> Result<[f64; 3]> {
        let disk = disk_usage(&dir.join(format!("d{id}"))).unwrap_or(0) as f64;
        Ok([servers[id].heap()? / MIB, servers[id].descriptors()?, disk / MIB])
    };
    let groups = [("single", 0..1), ("cluster", 1..4)];
    thread::scope(|scope| {
        let loads = groups.clone().map(|(group, ids)| {
            let ports = Vec::from_iter(ids.map(|id| port + id as u16));
            scope.spawn(move || load(&ports, &dir.join(group), options.time))
        });
        for part in 1..=PARTS {
            let (start, mut most) = (Instant::now(), [[0.0_f64; 3]; 2]);
            while start.elapsed() < options.time / PARTS
                && !loads.iter().all(|load| load.is_finished())
            {
                thread::sleep(Duration::from_secs(1));
                for id in 0..4 {
                    most[id.min(1)]
                        .iter_mut()
                        .zip(look(id)?)
                        .for_each(|(most, now)| *most = most.max(now));
                }
            }
            for ((group, _), [heap, descriptors, disk]) in groups.iter().zip(most) {
                let bucket =
                    wait_for(|| Ok(disk_usage(&dir.join("minio").join(BUCKET).join(group)).ok()))?;
                let samples = vec![
                    ("MiB of heap", heap),
                    ("descriptors", descriptors),
                    ("MiB of disk", disk),
                    ("MiB in the bucket", bucket as f64 / MIB),
                ];
                report.add_all(&format!("soak/{group}-{part}"), name, samples);
            }
        }
        for ((group, _), load) in groups.iter().zip(loads) {
            let steps = load.join().map_err(|_| "a client panicked")??;
            report.add(&format!("soak/{group}"), name, "rounds of work", steps as f64);
        }
        Ok(())
    })
}
