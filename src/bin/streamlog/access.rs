//! The flags of `serve` that say where it listens, and whom it lets in.

use crate::opening::Result;
use clap::Args;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::{env, fs, io};
use streamlog::server::{Server, ServerHandle, ServerOptions, TlsOptions};

const PASSWORD_VARIABLE: &str = "STREAMLOG_PASSWORD";

#[derive(Args)]
#[command(next_help_heading = "Listening and access")]
pub struct Access {
    /// The IP addresses to listen on. Any but loopback needs a password, users or client certificates
    #[arg(long, default_value = "127.0.0.1", value_name = "ADDRESS", value_parser = parse_address, num_args = 1.., value_delimiter = ',')]
    bind: Vec<IpAddr>,
    /// The TCP port. With 0 the system picks a free one, which is logged
    #[arg(long, default_value_t = 6379)]
    port: u16,
    /// Also listen on this Unix socket
    #[arg(long, value_name = "PATH")]
    unixsocket: Option<PathBuf>,
    /// Do not listen on --port, but only for TLS or on the Unix socket
    #[arg(long)]
    no_plain_tcp: bool,
    /// Also serve TLS on this port. With 0 the system picks a free one
    #[arg(long, value_name = "PORT", requires_all = ["tls_cert_file", "tls_key_file"])]
    tls_port: Option<u16>,
    /// The server's certificate and any intermediate ones, in PEM format. SIGHUP reads the TLS
    /// files again
    #[arg(long, value_name = "PATH", requires = "tls_port")]
    tls_cert_file: Option<PathBuf>,
    /// The certificate's private key, in PEM format
    #[arg(long, value_name = "PATH", requires = "tls_port")]
    tls_key_file: Option<PathBuf>,
    /// Require of each TLS client a certificate that an authority in this file has signed
    #[arg(long, value_name = "PATH", requires = "tls_port")]
    tls_ca_cert_file: Option<PathBuf>,
    /// The users and their rights, in Redis's ACL format. SIGHUP reads it again
    #[arg(long, value_name = "PATH")]
    aclfile: Option<PathBuf>,
    /// A file that holds the one password. Otherwise it is taken from STREAMLOG_PASSWORD, if set
    #[arg(long, value_name = "PATH")]
    password_file: Option<PathBuf>,
    /// Listen on any address without a password. Whoever reaches it can read and delete everything
    #[arg(long)]
    allow_unauthenticated: bool,
}

fn parse_address(text: &str) -> std::result::Result<IpAddr, std::net::AddrParseError> {
    if text == "localhost" { "127.0.0.1" } else { text }.parse()
}

impl Access {
    /// `options` with these flags, if that is safe.
    pub fn apply(&self, mut options: ServerOptions) -> Result<ServerOptions> {
        options = options.addresses(self.bind.iter().copied()).port(self.port);
        options = if self.no_plain_tcp { options.no_plain_tcp() } else { options };
        options = self.unixsocket.iter().fold(options, ServerOptions::unix_socket);
        options = self.tls().into_iter().fold(options, ServerOptions::tls);
        options = self.aclfile.iter().fold(options, ServerOptions::acl_file);
        options = self.password()?.into_iter().fold(options, ServerOptions::password);
        let unguarded = options.clone().allow_unauthenticated();
        unguarded.check()?;
        if self.allow_unauthenticated {
            return Ok(unguarded);
        }
        let advice = format!(
            "give --password-file or --aclfile, set {PASSWORD_VARIABLE}, or pass --allow-unauthenticated"
        );
        options.check().map_err(|error| format!("{error}: {advice}"))?;
        Ok(options)
    }

    fn tls(&self) -> Option<TlsOptions> {
        let tls = TlsOptions::new(
            self.tls_port?,
            self.tls_cert_file.as_ref()?,
            self.tls_key_file.as_ref()?,
        );
        Some(self.tls_ca_cert_file.iter().fold(tls, TlsOptions::ca_cert_file))
    }

    /// Where `server` listens. The last is what a plain client would try first.
    pub fn endpoints(&self, server: &Server) -> Vec<String> {
        let on_all = |port| {
            self.bind.iter().rev().map(move |address| std::net::SocketAddr::new(*address, port))
        };
        let unix = self.unixsocket.iter().map(|path| path.display().to_string());
        let tls = server
            .tls_addr()
            .into_iter()
            .flat_map(|first| on_all(first.port()))
            .map(|at| format!("{at} with TLS"));
        let plain = on_all(server.local_addr().port())
            .filter(|_| !self.no_plain_tcp)
            .map(|at| at.to_string());
        unix.chain(tls).chain(plain).collect()
    }

    /// Each of the two stays as it was if its files are bad.
    pub fn reload(&self, server: &ServerHandle) {
        let users = match (&self.aclfile, &self.password_file) {
            (Some(_), _) => Some(server.reload_users().map_err(Into::into)),
            (_, Some(_)) => Some(
                self.password()
                    .and_then(|password| Ok(server.set_password(password.unwrap_or_default())?)),
            ),
            _ => None,
        };
        let certificates = self.tls_port.map(|_| server.reload_certificates().map_err(Into::into));
        for (what, reloaded) in [("users", users), ("certificates", certificates)] {
            match reloaded {
                Some(Ok(())) => tracing::info!("reloaded the {what}"),
                Some(Err(error)) => {
                    tracing::error!(%error, "cannot reload the {what}, so the old ones stay")
                }
                None => tracing::info!("there are no {what} to reload"),
            }
        }
    }

    fn password(&self) -> Result<Option<Vec<u8>>> {
        let Some(path) = &self.password_file else {
            return Ok(env::var_os(PASSWORD_VARIABLE).map(|password| password.into_encoded_bytes()));
        };
        read_secret(path, "password").map(Some)
    }
}

/// The one line of a file that holds a password or the like. `what` names that in an error.
pub fn read_secret(path: &Path, what: &str) -> Result<Vec<u8>> {
    let named =
        |error: io::Error| format!("cannot read the {what} from {}: {error}", path.display());
    let mut lines = crate::script::Lines::new(fs::File::open(path).map_err(named)?);
    let secret = lines.next().transpose().map_err(named)?.unwrap_or_default();
    // Each of these would otherwise show only as clients that cannot log in.
    let doubt = if lines.any(|line| line.map_or(true, |line| !line.trim_ascii().is_empty())) {
        format!("must hold the {what} on one line, the first")
    } else if secret.contains(&0) {
        "has a zero byte; save it as UTF-8".into()
    } else if secret.trim_ascii() != secret {
        format!("holds a {what} that starts or ends with white space")
    } else {
        return Ok(secret);
    };
    Err(format!("{} {doubt}", path.display()).into())
}
