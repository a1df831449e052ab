//! A connection between two nodes: its frames, and the handshake in which both prove the secret.

use super::codec::Codec;
use super::message::{Hello, Response};
use super::options::{ClusterOptions, split_address};
use crate::format::codec::{CHECKSUM_LEN, Put, verified};
use crate::pem;
use bytes::Bytes;
use ring::hmac;
use ring::rand::SystemRandom;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ServerConfig};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// The longest frames before the secret is proved, and after.
const MAX_GREETING: usize = 1 << 10;
const MAX_FRAME: usize = 16 << 20;
const EXPORTER_LABEL: &[u8] = b"EXPORTER-streamlog-cluster";

trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for T {}

/// After an error, or a call that was dropped, it is of no more use.
pub(super) struct Connection {
    socket: BufReader<Box<dyn Socket>>,
    max_frame: usize,
}

pub(super) struct Credentials {
    secret: hmac::Key,
    tls: Option<(TlsConnector, TlsAcceptor)>,
}

fn malformed() -> io::Error {
    let why = "it does not speak this protocol; both nodes must use TLS, or neither";
    io::Error::new(ErrorKind::InvalidData, why)
}

pub(super) fn nonce() -> io::Result<Bytes> {
    let random = ring::rand::generate::<[u8; 32]>(&SystemRandom::new());
    let random = random.map_err(|_| io::Error::other("the system gives no random numbers"))?;
    Ok(Bytes::copy_from_slice(&random.expose()))
}

impl Connection {
    fn new(socket: impl Socket + 'static) -> Self {
        let socket = BufReader::with_capacity(64 << 10, Box::new(socket) as Box<dyn Socket>);
        Self { socket, max_frame: MAX_GREETING }
    }

    /// Sends the frame whose content `fill` adds.
    pub async fn send_frame(&mut self, fill: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let mut frame = vec![0; 4];
        fill(&mut frame);
        frame.put_checksum(4, None);
        let len = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
        frame[..4].copy_from_slice(&len.to_le_bytes());
        self.socket.write_all(&frame).await?;
        self.socket.flush().await
    }

    pub async fn receive_frame(&mut self) -> io::Result<Vec<u8>> {
        let len =
            Some(self.socket.read_u32_le().await? as usize).filter(|&len| len <= self.max_frame);
        let mut frame = vec![0; len.ok_or_else(malformed)?];
        self.socket.read_exact(&mut frame).await?;
        verified(None, &frame).ok_or_else(|| io::Error::other("a message fails its checksum"))?;
        frame.truncate(frame.len() - CHECKSUM_LEN);
        Ok(frame)
    }

    pub async fn send(&mut self, message: &(impl Codec + Sync)) -> io::Result<()> {
        self.send_frame(|out| message.put(out)).await
    }

    pub async fn receive<T: Codec>(&mut self) -> io::Result<T> {
        T::decode(&self.receive_frame().await?).ok_or_else(malformed)
    }

    /// A refusal is an error.
    pub async fn response(&mut self) -> io::Result<Response> {
        match self.receive().await? {
            Response::Refused(why) => Err(io::Error::new(ErrorKind::PermissionDenied, why)),
            response => Ok(response),
        }
    }

    async fn token(&mut self) -> io::Result<Bytes> {
        if let Response::Token(token) = self.response().await? {
            Ok(token)
        } else {
            Err(malformed())
        }
    }
}

/// What a proof is of. With TLS that includes the session, so that nobody can relay it.
struct Transcript(Vec<u8>);

impl Transcript {
    fn new(hello: &Hello, nonce: &[u8], session: [u8; 32]) -> Self {
        Self([&hello.encode(), nonce, &session].concat())
    }

    fn of(&self, side: &[u8; 6]) -> Vec<u8> {
        [side, &self.0[..]].concat()
    }
}

impl Credentials {
    pub fn load(options: &ClusterOptions) -> io::Result<Self> {
        let tls = options.tls.as_ref().map(|[cert_file, key_file, ca_cert_file]| {
            let identity = pem::identity(cert_file, key_file)?;
            identity.out_of_date.map_or(Ok(()), Err)?;
            let server = ServerConfig::builder_with_provider(pem::provider())
                .with_protocol_versions(&[&rustls::version::TLS13])
                .map_err(io::Error::other)?;
            let client = ClientConfig::builder_with_provider(pem::provider())
                .with_protocol_versions(&[&rustls::version::TLS13])
                .map_err(io::Error::other)?;
            let client = client
                .with_root_certificates(pem::authorities(ca_cert_file)?)
                .with_no_client_auth();
            let server = server.with_no_client_auth().with_cert_resolver(identity.resolver);
            io::Result::Ok((Arc::new(client).into(), Arc::new(server).into()))
        });
        Ok(Self {
            secret: hmac::Key::new(hmac::HMAC_SHA256, &options.secret),
            tls: tls.transpose()?,
        })
    }

    fn prove(&self, of: &[u8]) -> Response {
        Response::Token(Bytes::copy_from_slice(hmac::sign(&self.secret, of).as_ref()))
    }

    fn check(&self, of: &[u8], proof: &[u8]) -> Result<(), String> {
        hmac::verify(&self.secret, of, proof).map_err(|_| "the nodes have different secrets".into())
    }

    /// The node that connects proves the secret first, so a stranger who does gets nothing to guess at.
    pub async fn connect(&self, address: &str, hello: &Hello) -> io::Result<Connection> {
        let (host, port) = split_address(address)?;
        let (socket, mut session) = (TcpStream::connect((host, port)).await?, [0; 32]);
        socket.set_nodelay(true)?;
        let mut connection = match &self.tls {
            None => Connection::new(socket),
            Some((connector, _)) => {
                let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
                let socket = connector.connect(name, socket).await?;
                let exported =
                    socket.get_ref().1.export_keying_material(session, EXPORTER_LABEL, None);
                session = exported.map_err(io::Error::other)?;
                Connection::new(socket)
            }
        };
        connection.send(hello).await?;
        let transcript = Transcript::new(hello, &connection.token().await?, session);
        connection.send(&self.prove(&transcript.of(b"client"))).await?;
        self.check(&transcript.of(b"server"), &connection.token().await?)
            .map_err(io::Error::other)?;
        Ok(Connection { max_frame: MAX_FRAME, ..connection })
    }

    /// `admit` tells why a node that has proved the secret is refused all the same.
    pub async fn accept(
        &self,
        socket: TcpStream,
        admit: impl AsyncFnOnce(&Hello) -> Result<(), String>,
    ) -> io::Result<(Connection, Hello)> {
        let (nonce, mut session) = (nonce()?, [0; 32]);
        socket.set_nodelay(true)?;
        let mut connection = match &self.tls {
            None => Connection::new(socket),
            Some((_, acceptor)) => {
                let socket = acceptor.accept(socket).await?;
                let exported =
                    socket.get_ref().1.export_keying_material(session, EXPORTER_LABEL, None);
                session = exported.map_err(io::Error::other)?;
                Connection::new(socket)
            }
        };
        let hello: Hello = connection.receive().await?;
        let transcript = Transcript::new(&hello, &nonce, session);
        connection.send(&Response::Token(nonce)).await?;
        let admitted = match self.check(&transcript.of(b"client"), &connection.token().await?) {
            Ok(()) => admit(&hello).await,
            refused => refused,
        };
        if let Err(why) = admitted {
            connection.send(&Response::Refused(why.clone())).await?;
            return Err(io::Error::new(ErrorKind::PermissionDenied, why));
        }
        connection.send(&self.prove(&transcript.of(b"server"))).await?;
        Ok((Connection { max_frame: MAX_FRAME, ..connection }, hello))
    }
}
