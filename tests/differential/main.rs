//! Sends the same random commands to streamlog and to Redis 8.8, and compares replies and state.
//!
//! ```text
//! REDIS_SERVER=/path/to/redis-server STEPS=100000 SEED=7 cargo test --release --test differential
//! ```
//!
//! With `CLUSTER=1`, streamlog is three nodes, and each restart is a failover.
//! `hazards` lists what is never sent, and `compare` what may differ.

mod blocking;
#[path = "../common/cluster.rs"]
mod cluster;
mod compare;
mod generate;
mod hazards;
mod inexact;
#[path = "../common/process.rs"]
mod process;
#[path = "../common/resp.rs"]
mod resp;
mod run;
mod servers;
mod state;
mod vocabulary;
mod words;

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    std::env::var(name).map_or(default, parse)
}

#[test]
fn streamlog_answers_as_redis_does() {
    let mut run = run::Run::new(setting("SEED", 1));
    for _ in 0..setting("STEPS", 20_000) {
        run.step();
    }
    run.finish();
}
