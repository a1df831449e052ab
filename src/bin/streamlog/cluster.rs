//! `streamlog cluster`.

use crate::node::parse_node;
use crate::opening::Result;
use crate::remote::deployment::login;
use crate::remote::reply::{Refusal, Reply};
use crate::remote::server::{Login, Server};
use crate::remote::tls::Tls;
use crate::table::table;
use crate::terminal::{print_json, say};
use clap::{Args, Subcommand};
use redis::{Cmd, ConnectionAddr, cmd};
use serde_json::{Map, Value};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use streamlog::Error;

/// For an election to end.
const PATIENCE: Duration = Duration::from_secs(10);

/// Show or change the nodes of a cluster
#[derive(Subcommand)]
#[command(after_help = "Example:\n  streamlog cluster status --url redis://127.0.0.1:6381")]
pub enum Cluster {
    /// List the nodes. Fails unless there is a leader, and the node that is asked is a member
    #[command(after_help = "Example:\n  streamlog cluster status --url redis://127.0.0.1:6381")]
    Status {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        node: AnyNode,
    },
    /// Make a running, empty node a member, and wait until it has caught up
    #[command(
        after_help = "Example:\n  streamlog cluster add 4=10.0.0.4:7000 --url redis://10.0.0.1:6379"
    )]
    Add {
        /// The new node, as in its --cluster
        #[arg(value_name = "ID=HOST:PORT", value_parser = parse_node)]
        new: (u64, String),
        #[command(flatten)]
        node: AnyNode,
    },
    /// Take a node out of the cluster, whether it is up or not
    Remove {
        /// The node's ID
        id: u64,
        #[command(flatten)]
        node: AnyNode,
    },
    /// Hand the lead to another node
    Transfer {
        /// That node's ID [default: the one that is furthest along]
        id: Option<u64>,
        #[command(flatten)]
        node: AnyNode,
    },
    /// After the majority is lost for good: make a stopped node into a store that can found a new
    /// cluster. Commits that only the lost nodes had are lost, even if they were acknowledged
    Recover {
        /// The node's directory
        #[arg(long)]
        dir: PathBuf,
    },
}

#[derive(Args)]
pub struct AnyNode {
    /// Any node, where clients reach it: redis://[[USER]:PASSWORD@]HOST:PORT, or rediss:// for TLS.
    /// The password can also be in REDISCLI_AUTH
    #[arg(long, default_value = "redis://127.0.0.1:6379")]
    url: String,
    #[command(flatten)]
    tls: Tls,
}

/// A reply in which a list of strings and values in turn is a record.
fn to_json(reply: Reply) -> Result<Value> {
    Ok(match reply.checked()? {
        Reply::List(items) if matches!(items.first(), Some(Reply::Bytes(_))) => {
            let (mut items, mut fields) = (items.into_iter(), Map::new());
            while let Some((name, value)) = items.next().zip(items.next()) {
                fields.insert(name.text()?.replace('-', "_"), to_json(value)?);
            }
            fields.into()
        }
        list @ Reply::List(_) => list.each(to_json)?.into(),
        Reply::Integer(number) => number.into(),
        other => other.optional().map(Reply::text).transpose()?.into(),
    })
}

fn status_of(server: &mut Server) -> Result<Value> {
    to_json(server.connection.ask(cmd("STREAMLOG").arg("NODES"))?)
}

fn nodes(status: &Value) -> impl Iterator<Item = &Value> {
    status["nodes"].as_array().into_iter().flatten()
}

fn leader(status: &Value) -> Option<&Value> {
    nodes(status).find(|node| node["role"] == "leader")
}

fn no_leader(status: &Value) -> String {
    let why = status["obstacle"]
        .as_str()
        .unwrap_or("one is being elected, or no majority is up and has caught up");
    format!("node {} knows of no leader: {why}", status["node_id"])
}

impl AnyNode {
    fn show(&self, as_json: bool) -> Result<()> {
        let (address, login) = login(&self.url, &self.tls)?;
        let status = status_of(&mut login.connect(&address)?)?;
        let row = |node: &Value| {
            let cell = |name| {
                node[name]
                    .as_str()
                    .map_or(node[name].as_u64().map(|number| number.to_string()), |text| {
                        Some(text.into())
                    })
            };
            let state = match cell("error") {
                Some(error) => format!("unreachable: {error}"),
                None => if node["short_of_space"] == 1 { "short of space" } else { "up" }.into(),
            };
            let cells = ["id", "role", "address", "client_address", "commit"]
                .map(|name| cell(name).unwrap_or("-".into()));
            cells
                .into_iter()
                .chain([format!("{}:{}", node["log_term"], node["log_index"]), state])
                .collect()
        };
        match table(
            &[">NODE", "ROLE", "ADDRESS", "CLIENTS", ">COMMIT", ">LOG", "STATE"],
            nodes(&status).map(row),
        ) {
            Some(table) if !as_json => table.lines().try_for_each(say)?,
            _ => print_json(&status)?,
        }
        leader(&status).ok_or_else(|| no_leader(&status))?;
        status["obstacle"].as_str().map_or(Ok(()), |why| Err(why.into()))
    }

    /// Has the leader run `command`.
    fn change(&self, command: &Cmd, done: &str) -> Result<()> {
        let ((address, login), mut since) = (login(&self.url, &self.tls)?, Instant::now());
        login.connect(&address)?;
        loop {
            let why = match connect_to_leader(&login, &address) {
                Err(error) => error,
                Ok(mut leader) => {
                    let (asked_at, reply) = (Instant::now(), leader.connection.ask(command)?);
                    since += asked_at.elapsed();
                    match reply {
                        Reply::Error(refusal) if refusal.starts_with("READONLY") => refusal.into(),
                        reply => return reply.checked().and_then(|_| Ok(say(done)?)),
                    }
                }
            };
            if since.elapsed() > PATIENCE || why.is::<Refusal>() {
                return Err(why);
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

fn connect_to_leader(login: &Login, any_node: &ConnectionAddr) -> Result<Server> {
    let mut first = login.connect(any_node)?;
    let status = status_of(&mut first)?;
    let leader = leader(&status).ok_or_else(|| no_leader(&status))?;
    match leader["client_address"].as_str().and_then(|address| address.rsplit_once(':')) {
        Some((host, port)) if leader["id"] != status["node_id"] => {
            let address = first.neighbour(host.trim_matches(['[', ']']), port.parse()?);
            login.connect(&address).map_err(|error| match error.is::<Refusal>() {
                true => error,
                false => format!("{error}. The leader advertises that address: give its own --url if it has another").into(),
            })
        }
        _ => login.connect(any_node),
    }
}

impl Cluster {
    pub fn run(self) -> Result<ExitCode> {
        let command = &mut cmd("STREAMLOG");
        match self {
            Self::Status { json, node } => node.show(json),
            Self::Add { new: (id, address), node } => {
                node.change(command.arg("ADDNODE").arg(id).arg(address), &format!("node {id} is a member, and has caught up"))
            }
            Self::Remove { id, node } => {
                node.change(command.arg("REMOVENODE").arg(id), &format!("node {id} is no longer a member, and can be stopped"))
            }
            Self::Transfer { id, node } => node.change(command.arg("TRANSFER").arg(id), "the lead has been handed over"),
            Self::Recover { dir } => {
                let commit = streamlog::cluster::recover(&dir).map_err(|error| match error {
                    Error::Corrupt { .. } => format!("{error}. `streamlog repair` saves the store without the end of its Raft log"),
                    error => format!("cannot recover {}: {error}", dir.display()),
                })?;
                say(format_args!("{} is now a store of its own, as of commit {commit}", dir.display()))?;
                Ok(say("any later commit of the old cluster is lost; start it beside empty nodes to found a new one")?)
            }
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
