//! What a program can do with its server while that runs.

use super::acl::Users;
use super::shared::Shared;
use super::stats::{CommandStats, ServerStats};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, fs, io};

/// Controls a running [`Server`](super::Server) from any thread. Cheap to clone.
#[derive(Clone)]
pub struct ServerHandle(pub(super) Arc<Shared>);

/// A copy's checkpoint is the last of it to be written.
fn newest_backup(dir: &Path) -> Option<SystemTime> {
    let copies = fs::read_dir(dir).ok()?.flatten().map(|copy| copy.path());
    let whole = copies.filter(|copy| !copy.join("UNFINISHED").exists());
    whole.filter_map(|copy| copy.join("checkpoint").metadata().ok()?.modified().ok()).max()
}

impl ServerHandle {
    /// What it has done so far. This looks into its backup directory.
    pub fn stats(&self) -> ServerStats<'_> {
        let (shared, clients) = (&*self.0, self.0.clients.lock().all());
        let commands =
            shared.labels.iter().zip(&shared.commands).map(|(label, counters)| CommandStats {
                name: label.name,
                calls: counters.calls.get(),
                latency: &counters.latency,
            });
        let found = shared.options.backup_dir.as_deref().and_then(newest_backup);
        ServerStats {
            clients: clients.len() as u64,
            blocked_clients: clients.iter().filter(|client| client.is_blocked()).count() as u64,
            max_clients: shared.options.max_connections as u64,
            connections: shared.connections.get(),
            rejected_connections: shared.rejected_connections.get(),
            commands: commands.filter(|command| command.calls > 0).collect(),
            errors: shared.errors.lock().clone().into_iter().collect(),
            last_backup: found.max(*shared.last_backup.lock()),
        }
    }

    /// Whether a new client would be served now: the store has not failed, there is room for a
    /// connection, and no `CLIENT PAUSE` is under way.
    pub fn is_ready(&self) -> bool {
        let Shared { backend, clients, options, pause, .. } = &*self.0;
        !backend.store().activity().has_failed
            && clients.lock().len() < options.max_connections
            && pause.current().is_none()
    }

    /// Reads the [file of users](super::ServerOptions::acl_file) again, if there is one. If that
    /// fails, the old ones stay.
    ///
    /// The new rights hold for the clients that are connected too. Those whose user has gone or is
    /// off are dropped, and so are subscribers who have lost a channel.
    pub fn reload_users(&self) -> io::Result<()> {
        self.0.options.acl_file.iter().try_for_each(|_| self.0.reload_users(None))
    }

    /// Reads the files of [`TlsOptions`](super::TlsOptions) again, for new connections. If that
    /// fails, the old certificates stay.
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
