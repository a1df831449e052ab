//! The flags of `serve` that make it a cluster's node.

use crate::access::read_secret;
use crate::opening::Result;
use clap::Args;
use std::net::SocketAddr;
use std::path::PathBuf;
use streamlog::cluster::ClusterOptions;

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct NodeFlags {
    /// Be one of these nodes, each with the address at which the others reach it. They form a cluster
    /// once all are up
    #[arg(long, value_name = "ID=HOST:PORT", value_parser = parse_node, value_delimiter = ',', requires_all = ["node_id", "cluster_secret_file"])]
    cluster: Vec<(u64, String)>,
    /// Which of them this is
    #[arg(long, value_name = "ID", requires = "cluster")]
    node_id: Option<u64>,
    /// A file with one line of at least 16 bytes, which all nodes share
    #[arg(long, value_name = "PATH", requires = "cluster")]
    cluster_secret_file: Option<PathBuf>,
    /// The name that clients ask SENTINEL for [default: streamlog]
    #[arg(long, value_name = "NAME", requires = "cluster")]
    cluster_name: Option<String>,
    /// Listen for the other nodes there, rather than at this node's address in --cluster
    #[arg(long, value_name = "IP:PORT", requires = "cluster")]
    cluster_bind: Option<SocketAddr>,
    /// The address that clients are told for this node [default: where it listens for them]
    #[arg(long, value_name = "HOST:PORT", requires = "cluster")]
    advertise: Option<String>,
    /// Speak TLS with the other nodes. This certificate must be for the node's host in --cluster
    #[arg(long, value_name = "PATH", requires_all = ["cluster", "cluster_tls_key_file", "cluster_tls_ca_cert_file"])]
    cluster_tls_cert_file: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "PATH", requires = "cluster_tls_cert_file")]
    cluster_tls_key_file: Option<PathBuf>,
    /// The authorities that have signed the nodes' certificates
    #[arg(long, value_name = "PATH", requires = "cluster_tls_cert_file")]
    cluster_tls_ca_cert_file: Option<PathBuf>,
}

pub fn parse_node(text: &str) -> std::result::Result<(u64, String), &'static str> {
    let node = text
        .split_once('=')
        .and_then(|(id, address)| Some((id.trim().parse().ok()?, address.trim().into())));
    node.ok_or("give a node as its number and address, such as 1=10.0.0.1:7000")
}

impl NodeFlags {
    /// `None` for a server that is no node.
    pub fn options(&self) -> Result<Option<ClusterOptions>> {
        let Some((id, secret)) = self.node_id.zip(self.cluster_secret_file.as_ref()) else {
            return Ok(None);
        };
        let mut options =
            ClusterOptions::new(id, self.cluster.clone(), read_secret(secret, "secret")?);
        options = self.cluster_name.iter().fold(options, ClusterOptions::name);
        options = self.cluster_bind.into_iter().fold(options, ClusterOptions::bind);
        options = self.advertise.iter().fold(options, ClusterOptions::advertise);
        Ok(Some(
            match (
                &self.cluster_tls_cert_file,
                &self.cluster_tls_key_file,
                &self.cluster_tls_ca_cert_file,
            ) {
                (Some(cert), Some(key), Some(ca)) => options.tls(cert, key, ca),
                _ => options,
            },
        ))
    }
}
