//! From a URL to the servers that hold its keys.

use super::cluster::SlotMap;
use super::sentinel;
use super::server::{Login, Mode, Server};
use super::tls::Tls;
use crate::opening::Result;
use clap::Args;
use redis::{ConnectionAddr, IntoConnectionInfo};
use std::env;

#[derive(Args)]
pub struct Remote {
    /// redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], or rediss:// for TLS: a server, any node of a
    /// cluster, or a Sentinel. The password can also be in REDISCLI_AUTH
    url: String,
    /// Which primary, if the Sentinel watches several. A password of the Sentinel's own goes in
    /// STREAMLOG_SENTINEL_PASSWORD
    #[arg(long, value_name = "NAME")]
    sentinel_master: Option<String>,
    #[command(flatten)]
    tls: Tls,
}

pub struct Deployment {
    /// One, unless it is a cluster.
    pub servers: Vec<Server>,
    /// Names it and the database, and stays the same through a failover.
    pub origin: String,
    pub db: i64,
    /// With the node that told of it.
    slots: Option<(SlotMap, Server)>,
}

/// No error repeats the URL, which may hold a password.
pub fn login(url: &str, flags: &Tls) -> Result<(ConnectionAddr, Login)> {
    let bad_url = |_| "the URL must be like redis://HOST:PORT or rediss://HOST:PORT, with any / # ? or % in a password percent-encoded";
    let info = url.into_connection_info().map_err(bad_url)?;
    let tls = match info.addr() {
        ConnectionAddr::TcpTls { insecure: true, .. } => {
            return Err("a certificate is always checked; give it with --cacert".into());
        }
        ConnectionAddr::TcpTls { .. } => Some(flags.config()?),
        _ if flags.is_given() => {
            return Err("the options for TLS need a URL that starts with rediss://".into());
        }
        _ => None,
    };
    let settings = info.redis_settings();
    let password = settings.password().map(String::from).or(env::var("REDISCLI_AUTH").ok());
    let user = settings.username().map(String::from);
    // A user without a password must still log in, or it would act as the default one.
    let password =
        password.or(user.as_ref().filter(|user| *user != "default").map(|_| String::new()));
    Ok((
        info.addr().clone(),
        Login { user, password, db: settings.db(), tls, sni: flags.sni.clone() },
    ))
}

impl Remote {
    /// `pattern` is that of the keys which are to be copied.
    pub fn connect(&self, pattern: &[u8]) -> Result<Deployment> {
        let (address, login) = login(&self.url, &self.tls)?;
        let (db, mut origin) = (login.db, format!("{address}/{}", login.db));
        let own = env::var("STREAMLOG_SENTINEL_PASSWORD").ok().map(|password| Login {
            user: None,
            password: Some(password),
            ..login.clone()
        });
        let mut first = own.as_ref().unwrap_or(&login).connect(&address)?;
        let (servers, slots) = match first.mode {
            Mode::Sentinel => {
                let (name, address) =
                    sentinel::primary(&mut first, self.sentinel_master.as_deref())?;
                origin = format!("{origin}/{name}");
                (vec![connect_primary(&login, &address)?], None)
            }
            _ if self.sentinel_master.is_some() || own.is_some() => {
                return Err(format!("{address} is not a Sentinel").into());
            }
            Mode::Cluster => {
                let slots = SlotMap::ask(&mut first, pattern)?;
                // A lone primary is known to answer at the URL's address, and may not at its own.
                let is_alone = slots.primaries.len() == 1 && !first.is_replica;
                let connect = |own| connect_primary(&login, if is_alone { &address } else { own });
                (slots.primaries.iter().map(connect).collect::<Result<_>>()?, Some((slots, first)))
            }
            Mode::Standalone => (vec![first], None),
        };
        Ok(Deployment { servers, origin, db, slots })
    }
}

fn connect_primary(login: &Login, address: &ConnectionAddr) -> Result<Server> {
    let server = login.connect(address)?;
    if server.is_replica {
        return Err(format!(
            "{address} is no longer a primary; try again once the failover is over"
        )
        .into());
    }
    Ok(server)
}

impl Deployment {
    /// The place in `servers` of the one that this key belongs to.
    pub fn owner_of(&self, key: &[u8]) -> usize {
        self.slots.as_ref().map_or(0, |(slots, _)| slots.owner_of(key))
    }

    /// Fails if a slot has moved since the start, which may have taken keys past a scan.
    pub fn check_unmoved(&mut self, pattern: &[u8]) -> Result<()> {
        let Some((before, node)) = &mut self.slots else { return Ok(()) };
        if SlotMap::ask(node, pattern)? != *before {
            return Err(
                "the cluster's slots moved meanwhile, so streams may be missing; run this again"
                    .into(),
            );
        }
        Ok(())
    }
}
