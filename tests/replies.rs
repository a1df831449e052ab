//! Replies that once differed from Redis 8.8's. Each expected value is what Redis gave.

#[path = "common/process.rs"]
mod process;
#[path = "common/resp.rs"]
mod resp;

/// Sends each inline command to one new server, and compares the end of its reply's `Debug` text,
/// if the expectation starts with `...`, or else all of it.
fn check(table: &[(&str, &str)]) {
    let dir = tempfile::tempdir().unwrap();
    let server = process::Process::start(dir.path(), &[]);
    let mut client = resp::Client::connect(server.address()).unwrap();
    for (command, expected) in table {
        client.send_raw(format!("{command}\r\n").as_bytes()).unwrap();
        let reply = format!("{:?}", client.receive());
        match expected.strip_prefix("...") {
            Some(end) => assert!(reply.ends_with(end), "{command}: {reply}"),
            None => assert_eq!(reply, *expected, "{command}"),
        }
    }
}

#[test]
fn keywords_symbols_and_ids_end_at_a_zero_but_names_and_integers_do_not() {
    check(&[
        (r#"XADD s "1-*\x00" f v"#, r#""1-0""#),
        (r#"XADD s "2\x00-5" f v"#, r#""2-0""#),
        (r#"XRANGE s "-\x00" "+\x00" "COUNT\x00x" 1"#, r#"[["1-0", ["f", "v"]]]"#),
        (r#"XRANGE s - + COUNT "1\x00""#, "-ERR value is not an integer or out of range"),
        (r#"XREAD STREAMS s "$\x00""#, "*-1"),
        (r#"XREAD STREAMS s "+\x00""#, r#"[["s", [["2-0", ["f", "v"]]]]]"#),
        (r#"XGROUP CREATE s g "$\x00""#, "+OK"),
        (r#"XREADGROUP GROUP g c STREAMS s ">\x00""#, "*-1"),
        (r#"XTRIM s MAXLEN "~\x00" 5"#, "0"),
        (r#"XTRIM s MAXLEN "=\x00" 1"#, "1"),
        (r#"SCAN "0\x00""#, r#"["0", ["s"]]"#),
        (r#"XLEN "s\x00""#, "0"),
        (r#"CONFIG GET "databases\x00""#, "[]"),
        (r#"CONFIG SET "stream-node-max-entries\x00" 1"#, r"...SET - \'stream-node-max-entries\'"),
    ]);
}

#[test]
fn of_the_patterns_with_stars_only_a_lone_one_matches_the_empty_name() {
    check(&[
        (r#"XADD "" 1 f v"#, r#""1-0""#),
        ("KEYS *", r#"[""]"#),
        (r#"KEYS """#, r#"[""]"#),
        ("KEYS **", "[]"),
        ("SCAN 0 MATCH **", r#"["0", []]"#),
    ]);
}

#[test]
fn only_xnack_limits_numids_to_32_bits() {
    check(&[
        ("XGROUP CREATE s g 0 MKSTREAM", "+OK"),
        ("XNACK s g FAIL IDS 2147483647 1", r"-ERR number of IDs doesn\'t match numids"),
        ("XNACK s g FAIL IDS 2147483648 1", "-ERR numids must be a positive integer"),
        (
            "XDELEX s IDS 2147483648 1",
            "-ERR The `numids` parameter must match the number of arguments",
        ),
    ]);
}

#[test]
fn a_setting_that_is_spelt_out_comes_back_in_the_case_given() {
    check(&[
        ("CONFIG GET MaxMemory", r#"["MaxMemory", "0"]"#),
        ("CONFIG GET MaxMemor?", r#"["maxmemory", "0"]"#),
    ]);
}

#[test]
fn a_command_without_subcommands_has_an_empty_set_of_them() {
    check(&[("HELLO 3", "...}"), ("COMMAND INFO xlen", "...}], ~[]]]")]);
}

#[test]
fn line_breaks_at_the_end_of_an_error_are_dropped() {
    check(&[(r#"EXPIRE s 1 "a\nb\r\n""#, "-ERR Unsupported option a b")]);
}
