//! A listener that speaks Redis's protocol, for a store that your program has open.
//!
//! It runs on tokio, and uses the store through its public API only.
//!
//! ```
//! use streamlog::Store;
//! use streamlog::server::{Server, ServerOptions};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! # let shutdown = async {};
//! let store = Store::open(&dir)?;
//! let server = Server::bind(store.clone(), ServerOptions::new().port(0)).await?;
//! println!("redis-cli -p {}", server.local_addr().port());
//! server.run(shutdown).await;
//! store.close()?;
//! # Ok(())
//! # }
//! ```

mod acl;
mod args;
mod audit;
mod clients;
mod commands;
mod connection;
#[cfg(feature = "cluster")]
mod failover;
mod failure;
mod handle;
mod inbox;
mod listener;
#[cfg_attr(not(feature = "cluster"), path = "no_node.rs")]
mod node;
mod options;
mod output;
mod pause;
mod request;
mod roster;
mod session;
mod shared;
mod slowlog;
mod stats;
mod subscribers;
mod subscriptions;
mod syncs;
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
mod tls;
mod transport;
mod words;

pub use handle::ServerHandle;
pub use listener::{Server, connect};
pub use options::{ServerOptions, TlsOptions};
pub use stats::{CommandStats, ServerStats};
// For the command line, and no part of the API.
#[doc(hidden)]
pub use words::split_words;
