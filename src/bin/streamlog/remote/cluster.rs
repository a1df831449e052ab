//! Finds the primary of each of a cluster's slots.

use super::reply::Reply;
use super::server::Server;
use super::slots::{SLOTS, slot_of, tagged};
use crate::opening::Result;
use redis::{ConnectionAddr, cmd};

#[derive(PartialEq)]
pub struct SlotMap {
    pub primaries: Vec<ConnectionAddr>,
    /// For each slot, its place in `primaries`.
    owners: Vec<usize>,
}

impl SlotMap {
    /// `pattern` is that of the keys which the user is interested in.
    pub fn ask(node: &mut Server, pattern: &[u8]) -> Result<Self> {
        let slots = node.connection.ask(cmd("CLUSTER").arg("SLOTS"))?;
        let owners = if matches!(slots, Reply::Error(_)) {
            probe(node, pattern)?
        } else {
            parse(node, slots)?
        };
        let mut map = Self { primaries: Vec::new(), owners: Vec::new() };
        for (slot, owner) in owners.into_iter().enumerate() {
            let owner =
                owner.ok_or_else(|| format!("the cluster has no primary for slot {slot}"))?;
            let known = map.primaries.iter().position(|primary| *primary == owner);
            map.owners.push(known.unwrap_or(map.primaries.len()));
            map.primaries.extend(known.is_none().then_some(owner));
        }
        Ok(map)
    }

    pub fn owner_of(&self, key: &[u8]) -> usize {
        self.owners[slot_of(key)]
    }
}

type Owners = Vec<Option<ConnectionAddr>>;

fn parse(node: &Server, slots: Reply) -> Result<Owners> {
    let mut owners = vec![None; SLOTS];
    for range in slots.list()? {
        let [first, last, primary] = range.items()?;
        let [host, port] = primary.items()?;
        let host = host.optional().map_or(Ok(String::new()), Reply::text)?;
        let slots = owners.get_mut(first.count()?.try_into()?..=last.count()?.try_into()?);
        slots
            .ok_or("the cluster names a slot that cannot be")?
            .fill(Some(node.neighbour(&host, port.count()?.try_into()?)));
    }
    Ok(owners)
}

/// For a user who may not ask: the node redirects a read of each slot that is another's. The keys
/// start as the pattern does, since the user may be limited to such keys.
fn probe(node: &mut Server, pattern: &[u8]) -> Result<Owners> {
    let prefix = pattern.split(|byte| b"*?[\\{".contains(byte)).next().unwrap_or_default();
    let reads = (0..SLOTS).map(|slot| cmd("XLEN").arg(tagged(prefix, slot)).take());
    let replies = node.connection.ask_all(reads)?;
    let owner = |reply: Reply| {
        match reply {
        Reply::Error(text) if text.starts_with("MOVED ") => {
            let address = text.rsplit(' ').next().and_then(|address| address.rsplit_once(':'));
            let (host, port) = address.ok_or("the cluster redirects to no address")?;
            Ok(Some(node.neighbour(host, port.parse()?)))
        }
        Reply::Error(text) if !["WRONGTYPE", "ASK "].iter().any(|code| text.starts_with(code)) => Err(format!(
            "cannot find the cluster's primaries ({text}); let this user run CLUSTER SLOTS, or give a --match that starts as its keys do"
        )
        .into()),
        _ => Ok(Some(node.address.clone())),
    }
    };
    replies.into_iter().map(owner).collect()
}
