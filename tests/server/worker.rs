//! The `redis` crate, used as its own users would.

use crate::fixture::Site;
use redis::streams::{
    StreamAutoClaimOptions, StreamAutoClaimReply, StreamId, StreamInfoGroupsReply,
    StreamRangeReply, StreamReadOptions, StreamReadReply,
};
use redis::{Commands, Connection, RedisResult};
use std::thread;

const JOBS: u64 = 60;

fn take(connection: &mut Connection, worker: &str) -> RedisResult<StreamId> {
    let options = StreamReadOptions::default().group("workers", worker).count(1).block(0);
    let mut reply: StreamReadReply = connection.xread_options(&["jobs"], &[">"], &options)?;
    Ok(reply.keys.remove(0).ids.remove(0))
}

fn finish(connection: &mut Connection, job: &StreamId) -> RedisResult<()> {
    let mut transaction = redis::pipe();
    transaction.atomic().xadd("done", "*", &[("n", job.get::<u64>("n").unwrap())]);
    transaction.xack("jobs", "workers", &[&job.id]).exec(connection)
}

fn work(mut connection: Connection, worker: &str) -> RedisResult<()> {
    loop {
        let job = take(&mut connection, worker)?;
        if job.contains_key("stop") {
            return connection.xack("jobs", "workers", &[&job.id]);
        }
        finish(&mut connection, &job)?;
    }
}

fn run(protocol: &str) -> RedisResult<()> {
    let mut site = Site::new(&[]);
    let connect = |site: &Site| {
        let url = format!("redis://{}/?protocol={protocol}", site.process.address());
        redis::Client::open(url)?.get_connection()
    };
    let mut main = connect(&site)?;
    let () = main.xgroup_create_mkstream("jobs", "workers", "$")?;
    let again: RedisResult<()> = main.xgroup_create_mkstream("jobs", "workers", "$");
    assert_eq!(again.unwrap_err().code(), Some("BUSYGROUP"));
    let _: String = main.xadd("jobs", "*", &[("n", 0)])?;
    let abandoned = take(&mut main, "dead")?;

    let (first, second) = (connect(&site)?, connect(&site)?);
    let workers = [thread::spawn(|| work(first, "a")), thread::spawn(|| work(second, "b"))];
    for field in (1..JOBS).map(|n| ("n", n)).chain([("stop", 0); 2]) {
        let _: String = main.xadd("jobs", "*", &[field])?;
    }
    workers.into_iter().try_for_each(|worker| worker.join().unwrap())?;

    site.process.restart();
    let mut main = connect(&site)?;
    let options = StreamAutoClaimOptions::default();
    let rescued: StreamAutoClaimReply =
        main.xautoclaim_options("jobs", "workers", "rescuer", 0, "0", options)?;
    assert_eq!(rescued.claimed.iter().map(|job| &job.id).collect::<Vec<_>>(), [&abandoned.id]);
    finish(&mut main, &rescued.claimed[0])?;

    let done: StreamRangeReply = main.xrange_all("done")?;
    let mut done: Vec<u64> = done.ids.iter().map(|entry| entry.get("n").unwrap()).collect();
    done.sort_unstable();
    assert_eq!(done, Vec::from_iter(0..JOBS));
    let info: StreamInfoGroupsReply = main.xinfo_groups("jobs")?;
    assert_eq!((info.groups[0].pending, info.groups[0].lag), (0, Some(0)));
    Ok(())
}

#[test]
fn workers_do_each_job_once_in_either_protocol() -> RedisResult<()> {
    run("resp2").and_then(|()| run("resp3"))
}
