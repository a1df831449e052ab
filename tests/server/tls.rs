//! TLS, with certificates that are made for each test.

use crate::fixture::{Site, refusal};
use crate::process::serve;
use crate::resp::{Client, PATIENCE};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use std::fs;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        (
            CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &self.0).unwrap(),
            key,
        )
    }

    /// Saves a server's files as Notepad would.
    fn save(&self, dir: &Path) {
        let (cert, key) = self.issue();
        for (name, pem) in
            [("cert", cert.pem()), ("key", key.serialize_pem()), ("ca", self.0.pem())]
        {
            fs::write(dir.join(name), format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
        }
    }

    /// A client that trusts it, with a certificate from `issuer`.
    fn connect(&self, address: SocketAddr, issuer: Option<&Self>) -> Client {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[allow(deprecated, reason = "it is the provider that the server has")]
        let config = ClientConfig::builder().with_root_certificates(roots);
        let config = match issuer.map(Self::issue) {
            Some((cert, key)) => config
                .with_client_auth_cert(
                    vec![cert.der().clone()],
                    PrivateKeyDer::try_from(key.serialize_der()).unwrap(),
                )
                .unwrap(),
            None => config.with_no_client_auth(),
        };
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let connection =
            ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
        let stream = Half(Arc::new(Mutex::new(StreamOwned::new(connection, socket))));
        Client::over(stream.clone(), stream)
    }
}

#[derive(Clone)]
struct Half(Arc<Mutex<StreamOwned<ClientConnection, TcpStream>>>);

impl Read for Half {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.lock().unwrap().read(bytes)
    }
}

impl Write for Half {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.lock().unwrap().flush()
    }
}

fn flags(dir: &Path, files: &[(&str, &str)]) -> Vec<String> {
    let files =
        files.iter().map(|(flag, name)| format!("--tls-{flag}-file={}", dir.join(name).display()));
    ["--no-plain-tcp".into(), "--tls-port=0".into()].into_iter().chain(files).collect()
}

fn start(dir: &Path, files: &[(&str, &str)]) -> Site {
    Site::new(&Vec::from_iter(flags(dir, files).iter().map(String::as_str)))
}

fn is_served(mut client: Client) -> bool {
    client.send_raw(b"PING\r\n").and_then(|()| client.try_receive()).is_ok()
}

#[test]
fn pipelines_long_replies_and_blocked_reads_work_over_tls() {
    let (dir, authority) = (tempfile::tempdir().unwrap(), Authority::new());
    authority.save(dir.path());
    let site = start(dir.path(), &[("cert", "cert"), ("key", "key")]);
    let [mut client, mut reader, mut leaver] =
        [(); 3].map(|()| authority.connect(site.process.address(), None));
    client.ask("XGROUP CREATE s g 0 MKSTREAM");
    client.block(&mut leaver, "XREADGROUP GROUP g gone BLOCK 0 STREAMS s >");
    client.block(&mut reader, "XREADGROUP GROUP g c COUNT 1 BLOCK 0 STREAMS s >");
    drop(leaver);
    let value = "x".repeat(10_000);
    client.pipeline(&Vec::from_iter(
        (1..=2000).map(|id: u32| ["XADD", "s", &id.to_string(), "f", &value].map(String::from)),
    ));
    assert!(reader.hear().starts_with("[['s', [['1-0'"));
    assert_eq!(client.call(&["XRANGE", "s", "-", "+"]).items().len(), 2000);
    client.expect("CONFIG GET port", "['port', '0']");
    let [plain] = site.clients();
    assert!(!is_served(plain));
    site.await_log("a TLS handshake failed", 1);
}

#[cfg(unix)]
#[test]
fn client_certificates_are_required_and_sighup_takes_only_good_ones() {
    let (dir, old, new) = (tempfile::tempdir().unwrap(), Authority::new(), Authority::new());
    old.save(dir.path());
    let site = start(dir.path(), &[("cert", "cert"), ("key", "key"), ("ca-cert", "ca")]);
    let address = site.process.address();
    assert!(!is_served(old.connect(address, None)) && !is_served(old.connect(address, Some(&new))));
    let mut earlier = old.connect(address, Some(&old));
    earlier.expect("PING", "+PONG");

    fs::write(dir.path().join("cert"), new.issue().0.pem()).unwrap();
    site.process.send("HUP");
    site.await_log("it is not the key of", 1);
    assert!(is_served(old.connect(address, Some(&old))));

    let (key, mut expired) = (KeyPair::generate().unwrap(), CertificateParams::default());
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    fs::write(dir.path().join("cert"), expired.self_signed(&key).unwrap().pem()).unwrap();
    fs::write(dir.path().join("key"), key.serialize_pem()).unwrap();
    site.process.send("HUP");
    site.await_log("until 2001-01-01", 1);
    assert!(is_served(old.connect(address, Some(&old))));

    new.save(dir.path());
    site.process.send("HUP");
    site.await_log("reloaded the certificates", 1);
    assert!(
        is_served(new.connect(address, Some(&new))) && !is_served(new.connect(address, Some(&old)))
    );
    assert!(is_served(earlier));
}

#[test]
fn a_wrong_file_is_named_with_its_fault() {
    let dir = tempfile::tempdir().unwrap();
    Authority::new().save(dir.path());
    for (files, cause) in [
        ([("cert", "key"), ("key", "key")], "key: it has no certificate"),
        ([("cert", "cert"), ("key", "cert")], "cert: it has no private key"),
        ([("cert", "ca"), ("key", "key")], "key: it is not the key of"),
        ([("cert", "none"), ("key", "key")], "cannot read"),
    ] {
        let said = refusal(serve(&dir.path().join("data"), &flags(dir.path(), &files)));
        assert!(said.contains(cause), "{said}");
    }
}
