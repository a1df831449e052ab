//! Asks a Sentinel for its primary.

use super::reply::Reply;
use super::server::Server;
use crate::opening::Result;
use redis::{ConnectionAddr, cmd};

fn only_name(sentinel: &mut Server) -> Result<String> {
    let primaries = sentinel.connection.ask(cmd("SENTINEL").arg("MASTERS"))?;
    match &primaries.each(|primary| primary.record()?.get("name", Reply::text))?[..] {
        [name] => Ok(name.clone()),
        names => {
            Err(format!("the Sentinel watches {names:?}; choose a primary with --sentinel-master")
                .into())
        }
    }
}

/// Its name and address. The name can be left out if there is only one.
pub fn primary(sentinel: &mut Server, name: Option<&str>) -> Result<(String, ConnectionAddr)> {
    let name = name.map_or_else(|| only_name(sentinel), |name| Ok(name.into()))?;
    let found =
        sentinel.connection.ask(cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&name))?;
    let [host, port] = found
        .optional()
        .ok_or_else(|| format!("the Sentinel has no primary called {name:?}"))?
        .items()?;
    Ok((name, sentinel.neighbour(&host.text()?, port.text()?.parse()?)))
}
