//! `import-redis` against real servers.
//!
//! `SOURCES=/path/to/redis-server:/path/to/valkey-server cargo test --test migration` runs each test
//! against each. They must have TLS, and `openssl` must be on the path.

#[path = "../common/process.rs"]
mod process;
#[path = "../common/resp.rs"]
mod resp;

mod compare;
mod source;

use compare::assert_imported;
use source::each_source;
use streamlog::Store;

#[test]
fn everything_about_a_stream_arrives_and_the_source_is_only_read() {
    each_source(&[], |mut source| {
        source.fill("big", 2500);
        source.run(
            r#"XGROUP CREATE big g 0
            XREADGROUP GROUP g ann COUNT 1200 STREAMS big >
            XREADGROUP GROUP g "" COUNT 1100 STREAMS big >
            XCLAIM big g bob 0 7-0 TIME 12345 RETRYCOUNT 9
            XACK big g 8-0
            XDEL big 9-0 2400-0
            XTRIM big MINID 4
            XGROUP CREATECONSUMER big g idle
            XGROUP CREATE big late 2000-5 ENTRIESREAD 2000
            XSETID big 9000-1 ENTRIESADDED 7000 MAXDELETEDID 8000-0
            PEXPIREAT big 99999999999999
            XADD "\xff\x00" 18446744073709551615-18446744073709551615 f "\xfe" f ""
            XGROUP CREATE never g $ MKSTREAM
            XADD emptied 5-0 f v
            XDEL emptied 5-0
            SET text v
            HSET table f v"#,
        );
        if source.knows("XNACK") {
            source.run("XNACK big g FATAL IDS 2 10-0 1300-0\nXCFGSET big IDMP-DURATION 77");
        }
        let changes = source.info("rdb_changes_since_last_save");
        let (code, said) = source.import(&[]);
        assert!(
            code == 0 && said.contains("imported 4 streams with 2496 entries; 2 keys"),
            "{said}"
        );
        assert!(said.contains("skipped \"table\": its type is hash") && !said.contains("changed"));
        assert_eq!(source.info("rdb_changes_since_last_save"), changes);
        assert_imported(&mut source, &[b"big", b"\xff\0", b"never", b"emptied"]);
    });
}

#[test]
fn another_run_copies_what_has_changed_and_replaces_nothing_that_was_used_here() {
    each_source(&[], |mut source| {
        ["a:same", "a:grown", "a:used", "b:own"].iter().for_each(|key| source.fill(key, 10));
        assert_eq!(
            source.import(&["--match", "a:*"]),
            (0, "imported 3 streams with 30 entries\n".into())
        );
        let store = Store::open(source.store_dir()).unwrap();
        for name in ["a:used", "b:own"] {
            store.stream(name).append([("made", "here")]).unwrap();
        }
        store.close().unwrap();
        source.run("XADD a:grown * f v");

        let (code, said) = source.import(&[]);
        assert!(
            code == 1 && said.contains("imported 1 stream with 11 entries; 1 stream already"),
            "{said}"
        );
        assert!(
            said.contains("not imported \"a:used\"") && said.contains("not imported \"b:own\"")
        );
        assert_eq!(Store::open(source.store_dir()).unwrap().stream("b:own").len().unwrap(), 1);
        assert_eq!(source.import(&["--replace"]).0, 0);
        assert_imported(&mut source, &[b"a:same", b"a:grown", b"a:used", b"b:own"]);
    });
}

#[test]
fn another_databases_stream_is_not_replaced_and_one_that_has_gone_is_named() {
    each_source(&[], |mut source| {
        source.run("XADD s 1 db 0\nXADD gone 1 f v\nSELECT 1\nXADD s 2 db 1\nSELECT 0");
        source.import(&[]);
        let (code, said) = source::outcome(source.command(&format!("{}/1", source.url()), &[]));
        assert!(
            code == 1 && said.contains("not imported \"s\"") && !said.contains("kept"),
            "{said}"
        );
        assert_imported(&mut source, &[b"s", b"gone"]);
        source.run("RENAME gone streamlog:import-in-progress");
        let (code, said) = source.import(&[]);
        assert!(code == 1 && said.contains("kept \"gone\"") && said.contains("reserved"), "{said}");
    });
}

#[test]
fn an_import_that_is_killed_leaves_no_part_under_a_streams_name_and_can_be_run_again() {
    each_source(&[], |mut source| {
        source.fill("s", 1000);
        source.interrupt_import(|_, import| import.kill().unwrap());
        assert!(!Store::open(source.store_dir()).unwrap().stream("s").exists().unwrap());
        assert_eq!(source.import(&[]).0, 0);
        assert_imported(&mut source, &[b"s"]);
    });
}

#[test]
fn an_import_goes_on_after_it_was_suspended() {
    each_source(&[], |mut source| {
        source.fill("s", 1000);
        let said = source.interrupt_import(|_, import| {
            let signals = format!(
                "sleep 0.1; kill -s STOP {0}; sleep 0.1; kill -s CONT {0}; sleep 0.1",
                import.id()
            );
            assert!(
                std::process::Command::new("sh").args(["-c", &signals]).status().unwrap().success()
            );
        });
        assert_eq!(said, "imported 1 stream with 1000 entries\n");
    });
}

#[test]
fn a_stream_that_changes_or_goes_meanwhile_is_reported() {
    for (change, report) in [("XADD s * f v", "in use"), ("DEL s", "deleted")] {
        each_source(&[], |mut source| {
            source.fill("s", 1000);
            let said = source.interrupt_import(|source, _| source.run(change));
            assert!(said.contains(&format!("changed \"s\": it was {report}")), "{said}");
        });
    }
}

#[test]
fn a_user_who_may_only_read_can_import_and_no_error_repeats_a_password() {
    each_source(&[], |mut source| {
        source.fill("s", 3);
        source.run("XGROUP CREATE s g 0\nXREADGROUP GROUP g c STREAMS s >");
        source.run("ACL SETUSER reader on >p@ss/w ~* +@read\nCONFIG SET requirepass secret");
        let with = |login: &str| source.url().replace("//", &format!("//{login}"));
        for (url, cause) in [
            (with(""), "needs a password"),
            (with(":hunter2@"), "does not take"),
            (with(":hunter2/@"), "the URL must"),
        ] {
            let (code, said) = source::outcome(source.command(&url, &[]));
            assert!(code == 1 && said.contains(cause) && !said.contains("hunter2"), "{said}");
        }
        assert!(!source.store_dir().exists());
        let (code, said) = source::outcome(source.command(&with("reader:p%40ss%2Fw@"), &[]));
        assert_eq!((code, &*said), (0, "imported 1 stream with 3 entries\n"));
        let mut command = source.command(&with(""), &[]);
        command.env("REDISCLI_AUTH", "secret");
        assert!(source::outcome(command).1.contains("1 stream already up to date"));
    });
}

#[test]
fn tls_is_checked_against_the_given_authority() {
    let certificates = source::certificates();
    let file = |name: &str| certificates.path().join(name).display().to_string();
    let (ca, cert, key, port) =
        (file("ca.pem"), file("cert.pem"), file("key.pem"), source::free_port().to_string());
    let settings = [
        "--tls-port",
        &port,
        "--tls-cert-file",
        &cert,
        "--tls-key-file",
        &key,
        "--tls-ca-cert-file",
        &ca,
    ];
    each_source(&settings, |mut source| {
        source.fill("s", 3);
        let url = format!("rediss://127.0.0.1:{port}");
        let (code, said) = source::outcome(source.command(&url, &["--cert", &cert, "--key", &key]));
        assert!(code == 1 && said.contains("certificate"), "{said}");
        let (code, said) = source::outcome(
            source.command(&url, &["--cacert", &ca, "--cert", &cert, "--key", &key]),
        );
        assert_eq!(code, 0, "{said}");
        assert_imported(&mut source, &[b"s"]);
    });
}
