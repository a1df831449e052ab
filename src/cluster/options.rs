//! A node's settings.

use super::types::NodeId;
use crate::types::numbers::MAX_NUMBER;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::{fmt, io};

/// Whoever overhears a handshake without TLS can try guesses against it.
const LEAST_SECRET: usize = 16;
pub(super) const MOST_NODES: usize = 32;

/// Who a [`Node`](super::Node) is, and how it reaches the others.
#[derive(Clone)]
#[must_use]
pub struct ClusterOptions {
    pub(super) node: NodeId,
    listed: Vec<(NodeId, String)>,
    pub(super) secret: Vec<u8>,
    pub(super) name: String,
    pub(super) bind: Option<SocketAddr>,
    pub(super) advertised: Option<String>,
    /// The certificate, its key and the authorities.
    pub(super) tls: Option<[PathBuf; 3]>,
}

/// The host, without the brackets of an IPv6 address, and the port.
pub(crate) fn split_address(address: &str) -> io::Result<(&str, u16)> {
    let split = || {
        let (host, port) = address.rsplit_once(':')?;
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let host = bracketed.or(Some(host).filter(|host| !host.contains(':')))?;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_:%".contains(c);
        let is_fine = (1..=255).contains(&host.len()) && host.chars().all(is_plain);
        is_fine.then_some((host, port.parse().ok().filter(|&port| port > 0)?))
    };
    split().ok_or_else(|| invalid(format!("{address:?} is not an address like 10.0.0.1:7000")))
}

pub(super) fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why.into())
}

pub(super) fn check_node(id: u64, address: &str) -> io::Result<()> {
    if !(1..=MAX_NUMBER).contains(&id) {
        return Err(invalid("a node's ID must be from 1 to 2^62"));
    }
    split_address(address).map(drop)
}

impl ClusterOptions {
    /// For the node `node_id`. `nodes` has each node's ID, its own included, with the `host:port` at
    /// which it is reached. All have the same `secret`, of at least 16 bytes.
    ///
    /// Nodes that belong to no cluster form one once all of `nodes` are up. After that the cluster
    /// records its members, and `nodes` only overrides their addresses.
    pub fn new(
        node_id: u64,
        nodes: impl IntoIterator<Item = (u64, impl Into<String>)>,
        secret: impl AsRef<[u8]>,
    ) -> Self {
        Self {
            node: NodeId(node_id),
            listed: nodes.into_iter().map(|(id, address)| (NodeId(id), address.into())).collect(),
            secret: secret.as_ref().into(),
            name: "streamlog".into(),
            bind: None,
            advertised: None,
            tls: None,
        }
    }

    /// The name that clients ask `SENTINEL` for, which is the same on all nodes. Default: `streamlog`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Where it listens for the other nodes, if not at its own address.
    pub fn bind(mut self, address: SocketAddr) -> Self {
        self.bind = Some(address);
        self
    }

    /// The `host:port` that clients are told for this node. Default: where its server listens or, if
    /// that is on all addresses, that port on the node's own host.
    pub fn advertise(mut self, address: impl Into<String>) -> Self {
        self.advertised = Some(address.into());
        self
    }

    /// Has the nodes speak TLS, with these PEM files. A node's certificate must be for the host of its
    /// address, and be signed by an authority in `ca_cert_file`.
    pub fn tls(
        mut self,
        cert_file: impl Into<PathBuf>,
        key_file: impl Into<PathBuf>,
        ca_cert_file: impl Into<PathBuf>,
    ) -> Self {
        self.tls = Some([cert_file.into(), key_file.into(), ca_cert_file.into()]);
        self
    }

    pub(super) fn nodes(&self) -> BTreeMap<NodeId, String> {
        self.listed.iter().cloned().collect()
    }

    pub(super) fn address_of(&self, node: NodeId) -> Option<&str> {
        self.listed.iter().find(|(id, _)| *id == node).map(|(_, address)| &**address)
    }

    pub(super) fn check(&self) -> io::Result<()> {
        self.listed.iter().try_for_each(|(id, address)| check_node(id.0, address))?;
        self.advertised.iter().try_for_each(|address| split_address(address).map(drop))?;
        let has_twin = |(at, (id, address)): (usize, &(NodeId, String))| {
            self.listed[..at].iter().any(|(other, its)| other == id || its == address)
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        Err(invalid(if self.listed.len() > MOST_NODES {
            format!("a cluster can have at most {MOST_NODES} nodes")
        } else if self.listed.iter().enumerate().any(has_twin) {
            "two of the cluster's nodes have the same ID or the same address".into()
        } else if self.address_of(self.node).is_none() {
            format!("the list of the cluster's nodes lacks this one, node {}", self.node)
        } else if self.secret.len() < LEAST_SECRET {
            format!("the cluster's secret must have at least {LEAST_SECRET} bytes")
        } else if !(1..=64).contains(&self.name.len()) || !self.name.chars().all(is_plain) {
            "a cluster's name has 1 to 64 letters, digits, '.', '_' and '-'".into()
        } else {
            return Ok(());
        }))
    }
}

impl fmt::Debug for ClusterOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, listed, name, .. } = self;
        let mut fields = f.debug_struct("ClusterOptions");
        fields
            .field("node", node)
            .field("nodes", listed)
            .field("name", name)
            .finish_non_exhaustive()
    }
}
