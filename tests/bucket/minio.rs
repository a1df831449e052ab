//! A MinIO of one's own on loopback, with made-up keys and one bucket.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

pub const KEY: &str = "madeupkey";
pub const SECRET: &str = "made-up-secret-123";
pub const BUCKET: &str = "backups";

/// It is killed when this is dropped.
pub struct Minio {
    pub process: Child,
    pub address: SocketAddr,
}

impl Minio {
    /// The variables that point the binary at it.
    pub fn environment(&self) -> [(&'static str, String); 4] {
        [
            ("AWS_ACCESS_KEY_ID", KEY.into()),
            ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
            ("AWS_ENDPOINT_URL", format!("http://{}", self.address)),
            ("AWS_ALLOW_HTTP", "true".into()),
        ]
    }

    pub fn start(binary: &Path, data: &Path) -> io::Result<Self> {
        let free_port = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let (address, console) = (free_port()?, free_port()?);
        let (address, console) = ({ address }.local_addr()?, { console }.local_addr()?);
        let mut command = Command::new(binary);
        command.arg("server").arg(data).arg("--quiet").stdout(Stdio::null()).stderr(Stdio::null());
        command.args([
            "--address",
            &address.to_string(),
            "--console-address",
            &console.to_string(),
        ]);
        command.envs([("MINIO_ROOT_USER", KEY), ("MINIO_ROOT_PASSWORD", SECRET)]);
        command.envs(
            ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")),
        );
        let minio = Self { process: command.spawn()?, address };
        for _ in 0..600 {
            let mut create = Command::new("curl");
            create.args([
                "-sf",
                "--noproxy",
                "*",
                "-X",
                "PUT",
                "--aws-sigv4",
                "aws:amz:us-east-1:s3",
                "--user",
                &format!("{KEY}:{SECRET}"),
            ]);
            if create.arg(format!("http://{address}/{BUCKET}")).output()?.status.success() {
                return Ok(minio);
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Err(io::Error::other("MinIO has not started"))
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
    }
}
