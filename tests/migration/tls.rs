//! Which certificates are trusted.

use crate::compare::assert_imported;
use crate::source::{each_source, free_port, outcome};
use std::process::Command;
use tempfile::TempDir;

/// All have the key `key.pem`, but for the authorities. `twin` has the name of `ca`, and another key.
fn certificates() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let key = |name| format!("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out {name}");
    let signed = "-key key.pem -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
    for arguments in [
        key("ca.key"),
        key("twin.key"),
        "genpkey -algorithm RSA -out key.pem".into(),
        "req -x509 -subj /CN=authority -key ca.key -out ca.pem".into(),
        "req -x509 -subj /CN=authority -key twin.key -out twin.pem".into(),
        format!(
            "req -x509 -subj /CN=test -out named.pem {signed} -addext subjectAltName=IP:127.0.0.1"
        ),
        format!(
            "req -x509 -subj /CN=test -out elsewhere.pem {signed} -addext subjectAltName=DNS:cache.test"
        ),
        format!("req -x509 -subj /CN=test -out nameless.pem {signed}"),
        "req -x509 -subj /CN=test -key key.pem -out own.pem".into(),
        "req -new -subj /CN=test -key key.pem -out request.pem".into(),
        // Without extensions, OpenSSL before 3.2 makes version 1.
        "x509 -req -in request.pem -CA ca.pem -CAkey ca.key -out plain.pem".into(),
        "x509 -req -in request.pem -signkey key.pem -out plain-own.pem".into(),
        "x509 -req -in request.pem -signkey key.pem -days -1 -out expired.pem".into(),
    ] {
        let output =
            Command::new("openssl").args(arguments.split(' ')).current_dir(&dir).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    dir
}

#[test]
fn the_certificates_that_people_make_are_taken_and_others_are_not() {
    let certificates = certificates();
    let file = |name: &str| certificates.path().join(format!("{name}.pem")).display().to_string();
    let (port, key, ca, own) = (free_port().to_string(), file("key"), file("ca"), file("plain"));
    let settings = [
        "--tls-port",
        &port,
        "--tls-cert-file",
        &own,
        "--tls-key-file",
        &key,
        "--tls-ca-cert-file",
        &ca,
    ];
    let url = format!("rediss://127.0.0.1:{port}");
    each_source(&settings, |mut source| {
        source.fill("s", 3);
        for (args, cause) in
            [(&["--cert", &own, "--key", &key][..], "certificate"), (&["--cacert", &ca], "--cert")]
        {
            let (code, said) = outcome(source.command(&url, args));
            assert!(code == 1 && said.contains(cause), "{said}");
        }
        for protocol in ["TLSv1.2", "TLSv1.3"] {
            source.run(&format!("CONFIG SET tls-protocols {protocol}"));
            for (served, trusted, name, is_taken) in [
                ("named", "ca", "127.0.0.1", true),
                ("named", "named", "127.0.0.1", true),
                ("named", "twin", "127.0.0.1", false),
                ("elsewhere", "ca", "127.0.0.1", false),
                ("elsewhere", "ca", "cache.test", true),
                ("nameless", "ca", "127.0.0.1", true),
                ("nameless", "twin", "127.0.0.1", false),
                ("own", "own", "127.0.0.1", true),
                ("own", "ca", "127.0.0.1", false),
                ("plain", "ca", "127.0.0.1", true),
                ("plain", "twin", "127.0.0.1", false),
                ("plain-own", "plain-own", "127.0.0.1", true),
                ("expired", "expired", "127.0.0.1", false),
            ] {
                source.run(&format!("CONFIG SET tls-cert-file {}", file(served)));
                let args =
                    ["--cacert", &file(trusted), "--sni", name, "--cert", &own, "--key", &key];
                let (code, said) = outcome(source.command(&url, &args));
                assert_eq!(
                    (code == 0, said.contains("certificate")),
                    (is_taken, !is_taken),
                    "{protocol} {served} {trusted}: {said}"
                );
            }
        }
        assert_imported(&mut source, &[b"s"]);
    });
}
