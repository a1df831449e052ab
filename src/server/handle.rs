//! What a program can do with its server while that runs.

use super::acl::Users;
use super::shared::Shared;
use std::sync::Arc;
use std::{fmt, io};

/// Controls a running [`Server`](super::Server) from any thread. Cheap to clone.
#[derive(Clone)]
pub struct ServerHandle(pub(super) Arc<Shared>);

impl ServerHandle {
    /// Reads the [file of users](super::ServerOptions::acl_file) again, if there is one. If that fails, the old ones stay.
    ///
    /// The new rights hold for the clients that are connected too. Those whose user has gone or is off are dropped, and so are
    /// subscribers who have lost a channel.
    pub fn reload_users(&self) -> io::Result<()> {
        self.0.options.acl_file.iter().try_for_each(|_| self.0.reload_users(None))
    }

    /// Reads the files of [`TlsOptions`](super::TlsOptions) again, for new connections. If that fails, the old certificates stay.
    pub fn reload_certificates(&self) -> io::Result<()> {
        self.0
            .tls
            .iter()
            .zip(&self.0.options.tls)
            .try_for_each(|(tls, options)| tls.reload(options))
    }

    /// Replaces the [password](super::ServerOptions::password). Clients that have logged in stay.
    pub fn set_password(&self, password: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.options.clone().password(&password).check()?;
        self.0.roster.replace(Users::single(Some(password.as_ref()), &self.0.labels));
        Ok(())
    }
}

impl fmt::Debug for ServerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerHandle").finish_non_exhaustive()
    }
}
