//! `import-redis` and `export-redis` against real servers.
//!
//! `SOURCES=/path/to/redis-server:/path/to/valkey-server cargo test --test migration` runs each test
//! against each. They must have TLS, and `openssl` must be on the path.

#[path = "../common/process.rs"]
mod process;
#[path = "../common/resp.rs"]
mod resp;

mod compare;
mod export;
mod second_run;
mod source;
mod tls;
mod topology;

use compare::assert_imported;
use source::each_source;
use streamlog::Store;

#[test]
fn everything_about_a_stream_arrives_and_the_source_is_only_read() {
    each_source(&[], |mut source| {
        source.fill_with_all_kinds();
        source.run("SET text v\nHSET table f v");
        let changes = source.info("rdb_changes_since_last_save");
        let (code, said) = source.import(&[]);
        assert!(
            code == 0 && said.contains("imported 4 streams with 2496 entries; 2 keys"),
            "{said}"
        );
        assert!(said.contains("skipped \"table\": its type is hash") && !said.contains("changed"));
        assert_eq!(source.info("rdb_changes_since_last_save"), changes);
        assert_imported(&mut source, &source::ALL_KINDS);
        assert!(
            source.import(&[]).1.contains("0 streams with 0 entries; 4 streams already up to date")
        );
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
            code == 1 && said.contains("imported 1 stream with 1 entry; 1 stream already"),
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
fn a_user_who_is_limited_to_some_keys_gets_those_and_hears_of_the_rest() {
    each_source(&[], |mut source| {
        ["own:a", "other"].iter().for_each(|key| source.fill(key, 3));
        source.run("XGROUP CREATE own:a g 0\nXCLAIM own:a g c 0 2-0 TIME 12345 FORCE");
        source.run("ACL SETUSER team on >p ~own:* +@read\nACL SETUSER bare on nopass ~own:* +@stream +pttl");
        let url = source.url().replace("//", "//team:p@");
        let (code, said) = source::outcome(source.command(&url, &[]));
        assert!(
            code == 0 && said.contains("skipped \"other\": this user may not read it"),
            "{said}"
        );
        assert_imported(&mut source, &[b"own:a"]);
        let (code, said) = source::outcome_with_notes(source.command(&url, &["--match", "oth*"]));
        assert!(
            code == 1
                && said.contains("none of the streams")
                && said.contains("other databases may have"),
            "{said}"
        );
        let (code, said) =
            source::outcome(source.command(&source.url().replace("//", "//bare@"), &[]));
        assert!(code == 1 && said.contains("cannot list the keys"), "{said}");
    });
}

#[test]
fn streams_in_other_databases_are_named() {
    each_source(&[], |mut source| {
        source.run(
            "SELECT 3\nXADD s 1 f v\nSELECT 4\nSET text v\nACL SETUSER u on >p ~* +@read +select",
        );
        for url in [source.url(), source.url().replace("//", "//u:p@")] {
            let expected = "skipped database 3: it has streams; end the URL with /3 to import them\n\
                            imported 0 streams with 0 entries\n";
            assert_eq!(source::outcome(source.command(&url, &[])), (0, expected.into()));
        }
    });
}

#[test]
fn an_odd_value_costs_only_its_stream() {
    each_source(&[], |mut source| {
        ["a", "odd", "z"].iter().for_each(|key| source.fill(key, 3));
        source.run(&format!("XGROUP CREATE odd {} 0", "g".repeat(70_000)));
        if source.knows("PEXPIRETIME") {
            source.run("XADD wrapped 1 f v\nXSETID wrapped 1-0 ENTRIESADDED 9223372036854775807\nXADD wrapped 2 f v");
            assert_eq!(source.import(&["--match", "wrapped"]).0, 0);
            let copy = Store::open(source.store_dir()).unwrap().stream("wrapped");
            assert_eq!(copy.info().unwrap().entries_added, 1 << 63);
            copy.delete_stream().unwrap();
            source.run("DEL wrapped");
        }
        let (code, said) = source.import(&[]);
        assert!(code == 1 && said.contains("not imported \"odd\""), "{said}");
        assert_imported(&mut source, &[b"a", b"z"]);
    });
}

#[test]
fn streams_get_a_retention_rule_only_when_asked_and_the_command_says_so() {
    each_source(&[], |mut source| {
        source.fill("s", 10);
        let said = source::outcome_with_notes(source.command(&source.url(), &[])).1;
        assert!(said.contains("1 stream without a retention rule"), "{said}");
        for args in [&["--retention-max-len", "4"][..], &[]] {
            let (code, said) = source::outcome_with_notes(source.command(&source.url(), args));
            assert!(code == 0 && !said.contains("retention"), "{said}");
        }
        let rule = Store::open(source.store_dir()).unwrap().stream("s").retention().unwrap();
        assert_eq!(rule, Some(streamlog::Retention::new().max_len(4)));
    });
}
