//! `serve --config`, its addresses, and what it tells systemd.

use crate::fixture::{Site, connect, refusal};
use crate::process::{Process, serve, streamlog};
use std::fs;

#[test]
fn flags_win_over_the_file_however_it_was_saved() {
    let dir = tempfile::tempdir().unwrap();
    let text = format!(
        "\u{feff}# Mine\r\ndir = '{}'\r\nport = 1\r\nmax-connections = 1_0\r\nmax-request-size = \"1MB\"\r\nmax-disk = '10GB'\r\n\
         durability = 'interval'\r\nread-only = false\r\nbind = ['localhost']\r\n",
        dir.path().join("data").display()
    );
    for bytes in [text.as_bytes(), &Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))]
    {
        fs::write(dir.path().join("c.toml"), bytes).unwrap();
        let mut command = streamlog();
        command
            .current_dir(&dir)
            .args("serve --port 0 --evict-oldest --config c.toml --durability always".split(' '));
        let server = Process::spawn(dir.path(), command);
        let [mut client] = connect(server.address());
        client.expect(
            "CONFIG GET appendfsync maxclients proto-max-bulk-len",
            "['appendfsync', 'always', 'maxclients', '10', 'proto-max-bulk-len', '1000000']",
        );
    }
}

#[test]
fn a_mistake_in_the_file_is_an_error_with_its_line() {
    let dir = tempfile::tempdir().unwrap();
    for (line, cause) in [
        ("prot = 1", "unknown key \"prot\""),
        ("max_disk = '1GB'", "write it as \"max-disk\""),
        ("[server]", "unknown key \"server\""),
        ("config = 'other.toml'", "unknown key"),
        ("port = 70000", "bad value for port"),
        ("durability = 'never'", "always, interval"),
        ("max-disk = '1MB'", "at least 16 MiB"),
        ("max-disk = 'lots'", "such as 64MiB"),
        ("max-connections = 0", "at least one connection"),
        ("read-only = 'yes'", "true or false"),
        ("bind = ['127.0.0.1', 'nowhere']", "bad value for bind"),
        ("max-disk = 10GB", "quote"),
        ("threads = 2", "duplicate key"),
    ] {
        fs::write(dir.path().join("c.toml"), format!("threads = 1\n\n{line}\n")).unwrap();
        let mut command = serve(&dir.path().join("data"), &["--config", "c.toml"]);
        let output = command.current_dir(&dir).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(2)
                && said.contains("c.toml, line 3: ")
                && said.contains(cause),
            "{line}: {said}"
        );
    }
}

#[test]
fn the_sample_configuration_is_valid_with_every_setting_turned_on() {
    let (dir, sample) = (tempfile::tempdir().unwrap(), include_str!("../../deploy/streamlog.toml"));
    let lines = sample
        .lines()
        .map(|line| line.strip_prefix("# ").filter(|rest| rest.contains(" = ")).unwrap_or(line));
    fs::write(dir.path().join("c.toml"), Vec::from_iter(lines).join("\n")).unwrap();
    let mut command = serve(
        &dir.path().join("data"),
        &["--config", "c.toml", "--bind", "127.0.0.1", "--aclfile", "missing"],
    );
    command.current_dir(&dir);
    assert!(refusal(command).contains("cannot read missing"));
}

#[test]
fn no_create_refuses_a_directory_without_a_store() {
    let dir = tempfile::tempdir().unwrap();
    for path in [dir.path(), &dir.path().join("missing")] {
        assert!(refusal(serve(path, &["--no-create"])).contains("there is no store"));
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    }
    Process::start(dir.path(), &[]).terminate();
    Process::start(dir.path(), &["--no-create"]).terminate();
    assert!(refusal(serve(dir.path(), &["--no-plain-tcp"])).contains("needs TLS or a Unix socket"));
}

#[cfg(target_os = "linux")]
#[test]
fn it_listens_on_each_address() {
    let site = Site::new(&["--bind", "127.0.0.1", "127.0.0.2", "--bind", "127.0.0.3,localhost"]);
    for last in 1..=3 {
        let [mut client] = connect(([127, 0, 0, last], site.process.address().port()).into());
        client.expect("CONFIG GET bind", "['bind', '127.0.0.1 127.0.0.2 127.0.0.3']");
    }
}

#[cfg(unix)]
#[test]
fn systemd_hears_when_it_is_ready_and_when_it_stops() {
    let dir = tempfile::tempdir().unwrap();
    let systemd = std::os::unix::net::UnixDatagram::bind(dir.path().join("notify")).unwrap();
    systemd.set_read_timeout(Some(crate::resp::PATIENCE)).unwrap();
    let mut command = serve(&dir.path().join("data"), &["--threads", "1"]);
    command.env("NOTIFY_SOCKET", dir.path().join("notify"));
    Process::spawn(dir.path(), command).terminate();
    for expected in ["READY=1\n", "STOPPING=1\n"] {
        let mut message = [0; 64];
        let len = systemd.recv(&mut message).unwrap();
        assert_eq!(&message[..len], expected.as_bytes());
    }
}
