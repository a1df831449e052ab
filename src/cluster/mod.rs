//! Replication: several nodes with a store each, of which one leads. A reply means that a majority
//! has synced the commit. Consensus is [openraft](https://docs.rs/openraft)'s.
//!
//! ```no_run
//! use streamlog::cluster::{ClusterOptions, Node};
//! use streamlog::server::{Server, ServerOptions};
//!
//! # async fn serve(secret: &[u8], shutdown: impl Future<Output = ()>) -> std::io::Result<()> {
//! let nodes = [(1, "10.0.0.1:7000"), (2, "10.0.0.2:7000"), (3, "10.0.0.3:7000")];
//! let node = Node::start("data", streamlog::Options::new(), ClusterOptions::new(1, nodes, secret))?;
//! Server::bind_node(node.clone(), ServerOptions::new()).await?.run(shutdown).await;
//! node.close()
//! # }
//! ```

pub(crate) mod codec;
mod connection;
mod ending;
mod formation;
mod leader;
mod local;
mod log;
pub(crate) mod log_store;
mod machine;
mod members;
pub(crate) mod message;
mod network;
mod node;
mod options;
mod peers;
mod recover;
mod round;
mod scrub;
mod service;
mod shared;
mod snapshot;
mod space;
mod status;
mod supervisor;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod types;

pub use node::Node;
pub use options::ClusterOptions;
pub use recover::{raft_log, recover};
pub(crate) use round::Round;
pub use status::{ClusterStatus, NodeStatus, Role};
