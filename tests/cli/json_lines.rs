//! `export` and `import`.

use crate::Site;
use std::process::Stdio;
use streamlog::StreamId;

const EXPORT: &str = r#"{"id": "1-0", "fields": {"z": "café \"\n\u0000", "a": ""}}
{"id": "1-1", "fields": {"n": {"base64": "/wA="}, "text": "{\"base64\": \"AA==\"}"}}
{"id": "2-0", "fields": [["n", "1"], ["n", "2"]]}
{"id": "18446744073709551615-7", "fields": [[{"base64": "/w=="}, "v"]]}
"#;

fn fields(site: &Site, stream: &str) -> Vec<String> {
    site.entries(stream).iter().map(|entry| format!("{:?}", entry.fields())).collect()
}

#[test]
fn any_entry_is_exported_in_the_documented_form_and_comes_back() {
    let site = Site::new();
    type Fields = Vec<(&'static [u8], &'static [u8])>;
    let entries: [(_, Fields); 4] = [
        ((1, 0), vec![(b"z", "café \"\n\0".as_bytes()), (b"a", b"")]),
        ((1, 1), vec![(b"n", b"\xff\0"), (b"text", br#"{"base64": "AA=="}"#)]),
        ((2, 0), vec![(b"n", b"1"), (b"n", b"2")]),
        ((u64::MAX, 7), vec![(b"\xff", b"v")]),
    ];
    let entries = entries.map(|((ms, seq), fields)| (StreamId::new(ms, seq), fields));
    site.store().stream("s").append_many_with_ids(entries).unwrap();
    assert_eq!(site.run("export --dir data s").output(), EXPORT);
    assert_eq!(
        site.feed("import --dir data copy -", EXPORT).output(),
        "imported 4 entries into \"copy\"\n"
    );
    assert_eq!(site.entries("copy"), site.entries("s"));

    let lines: Vec<_> = EXPORT.split_inclusive('\n').collect();
    assert_eq!(site.run("export --dir data s --to 1").output(), lines[..2].concat());
    assert_eq!(site.run("export --dir data s --from 1-1 --to 2-0").output(), lines[1..3].concat());
    site.run("export --dir data missing").fails_with("there is no stream \"missing\"");
}

#[test]
fn any_other_object_gets_an_automatic_id_and_keeps_its_spelling() {
    let site = Site::new();
    let input = r#"{"b": 1.50, "a": 1E400, "b": 12345678901234567890123, "c": [-0.0, {"x":null}], "d": true}
{"id": "1-0", "name": "x"}
{"id": 7, "fields": {"n": 1}}
{"id": "2024-01-05", "fields": ["a"]}"#;
    site.feed("import --dir data s -", input).output();
    let expected = [
        r#"{"b": "1.50", "a": "1E400", "b": "12345678901234567890123", "c": "[-0.0, {"x":null}]", "d": "true"}"#,
        r#"{"id": "1-0", "name": "x"}"#,
        r#"{"id": "7", "fields": "{"n": 1}"}"#,
        r#"{"id": "2024-01-05", "fields": "["a"]"}"#,
    ];
    assert_eq!(fields(&site, "s"), expected);
    assert!(site.entries("s")[0].id().ms() > 1 << 40);
}

#[test]
fn a_file_gives_the_same_entries_however_it_was_saved() {
    let (site, marked) = (Site::new(), format!("\u{feff}{EXPORT}"));
    let utf16 =
        |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    let variants: [Vec<u8>; 9] = [
        marked.clone().into(),
        utf16(&marked.replace('\n', "\r\n"), u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(&marked.replace('\n', "\r\n\u{feff}"), u16::to_le_bytes),
        EXPORT.replace('\n', "\r").into(),
        EXPORT.replace('\n', "\r\n").into(),
        format!("\n{}", EXPORT.replace('\n', "\n\n \t\n")).into(),
        EXPORT.trim_end().into(),
        EXPORT.replace('\n', "\n\u{feff}").into(),
    ];
    for (n, variant) in variants.iter().enumerate() {
        std::fs::write(site.path("file"), variant).unwrap();
        site.run(&format!("import --dir data s{n} file")).output();
        assert_eq!(site.run(&format!("export --dir data s{n}")).output(), EXPORT, "variant {n}");
    }
}

#[test]
fn a_bad_line_is_named_with_its_cause_and_those_before_it_stay() {
    let cases: [(&[u8], &str); 20] = [
        (br#"{"a": 1,}"#, "trailing comma at column 9"),
        (br#"{"a": NaN}"#, "NaN is not JSON"),
        (br#"{"a": [-Infinity]}"#, "Infinity is not JSON"),
        (br#"{"a": nan}"#, "nan is not JSON"),
        (br#"{"a": None}"#, "None is Python"),
        (b"{'a': 1}", "JSON needs straight double quotes at column 2"),
        (b"// note", "JSON has no comments"),
        (br#"{"a": 1"#, "expected `,` or `}` at line 4, column 1"),
        (br#"{"a": "\ud800"}"#, "a string has half of a surrogate pair"),
        (br#"["a", "b"]"#, "an entry that is an array must be a row"),
        (br#"[["6-0", null]]"#, "an entry that is an array must be a row"),
        (br#"{"id": "6-0", "fields": ["a", "b", "c"]}"#, "a flat list of fields needs a value"),
        (br#"["6-0", ["a", "\\xff"]]"#, r"\xff may be text, or bytes"),
        (b"[1]", "it is not a JSON object"),
        (b"{\"a\": \"\xe9\"}", "byte 8 is not UTF-8"),
        (b"{}", "an entry needs at least one field"),
        (br#"{"id": "5-0", "fields": {"a": "b"}}"#, "the new entry's ID must be above 5-0"),
        (
            br#"{"id": "99999999999999999999-0", "fields": {"a": "b"}}"#,
            "99999999999999999999-0 is no ID",
        ),
        (br#"{"id": "6-0", "fields": {"a": {"base64": "!"}}}"#, "bad base64"),
        (
            br#"{"id": "6-0", "fields": [["a", "b"], "c"]}"#,
            "each item of \"fields\" must be [name, value]",
        ),
    ];
    for (line, cause) in cases {
        let site = Site::new();
        let input =
            [b"{\"id\": \"5-0\", \"fields\": {\"a\": \"b\"}}\n\n", line, b"\n{\"later\": 1}"]
                .concat();
        let ran = site.feed("import --dir data s -", input);
        assert!(ran.err.ends_with("imported 1 entry into \"s\" before that\n"), "{}", ran.err);
        ran.fails_with(&format!("line 3: {cause}"));
        assert_eq!(site.entries("s").len(), 1);
    }
}

#[test]
fn import_and_exec_turn_the_same_bytes_into_the_same_text() {
    type Save = fn(&str, &str) -> Vec<u8>;
    fn utf16(text: &str) -> Vec<u8> {
        // A question mark stands for half a character.
        let units = text.encode_utf16().map(|unit| if unit == 0x3f { 0xd800 } else { unit });
        units.flat_map(u16::to_le_bytes).collect()
    }
    let cases: [(Save, Result<&str, &str>); 5] = [
        (|a, b| format!("\u{feff}{a}\r\n\u{feff}\u{feff}{b}\r\n").into(), Ok("?")),
        (|a, b| utf16(&format!("\u{feff}{a}\r\n\u{feff}{b}\r\n")), Ok("\u{fffd}")),
        (|a, b| format!("{a}\r{b}").into(), Ok("?")),
        (|a, b| utf16(&format!("{a}\n{b}")), Err("UTF-16 needs a byte-order mark")),
        (|a, b| [format!("{a}\n").into(), utf16(&format!("\u{feff}{b}"))].concat(), Err("joined")),
    ];
    for (save, expected) in cases {
        for (command, first, second) in [
            ("import --dir data s -", "{\"a\": \"😀\u{feff}\"}", r#"{"b": "?"}"#),
            ("exec --dir data", "XADD s * a \"😀\u{feff}\"", "XADD s * b ?"),
        ] {
            let site = Site::new();
            let ran = site.feed(command, save(first, second));
            match expected {
                Ok(value) => {
                    ran.output();
                    let second = format!(r#"{{"b": "{value}"}}"#);
                    assert_eq!(fields(&site, "s"), ["{\"a\": \"😀\u{feff}\"}", &second]);
                }
                Err(cause) => ran.fails_with(cause),
            }
        }
    }
}

#[test]
fn a_script_that_runs_into_the_next_file_is_stopped_and_odd_bytes_are_named() {
    let site = Site::new();
    for joined in ["XADD s * a 1\u{feff}XADD s * b 2 c", "# the end\u{feff}XADD s * b 2"] {
        site.feed("exec --dir data", format!("XADD t * a 1\n{joined}"))
            .fails_with("line 2: it has a byte-order mark");
    }
    let ran = site.feed("exec --dir data", b"XADD s * a caf\xe9");
    assert!(ran.code == 0 && ran.err.contains("line 1 is not UTF-8"), "{}", ran.err);
    assert_eq!(fields(&site, "s"), [r#"{"a": "caf\xe9"}"#]);
}

#[test]
fn arrays_indented_objects_and_joined_files_give_the_same_entries() {
    let indented =
        "{\r\n  \"a\": 1,\r\n  \"n\": {\r\n    \"x y\": [ \"\\\\\", \"\\\" \" ]\r\n  }\r\n}";
    let (first, second) = (r#"{"a":1,"n":{"x y":["\\","\" "]}}"#, r#"{"a":"]"}"#);
    for input in [
        format!("[{first},{second}]"),
        format!("[\n{indented},\n{second}\n]\n"),
        format!("{indented}\n{second}"),
        format!("{first} {second}"),
        format!("\u{feff}[{first}]\u{feff}[]\n[ {second} ]"),
    ] {
        let site = Site::new();
        site.feed("import --dir data s -", &input).output();
        let expected = [r#"{"a": "1", "n": "{"x y":["\\","\" "]}"}"#, r#"{"a": "]"}"#];
        assert_eq!(fields(&site, "s"), expected, "{input}");
    }
}

#[test]
fn entries_that_are_larger_than_a_buffer_come_whole_and_lines_are_still_counted() {
    let (site, sizes) = (Site::new(), [700_000, 700_000, 3_000_000, 1]);
    let items = sizes.map(|size| format!("{{\n\"v\": \"{}\"}},\r\n", "x".repeat(size)));
    site.feed("import --dir data s -", format!("[{}NaN]", items.concat()))
        .fails_with("line 9: NaN");
    assert_eq!(
        Vec::from_iter(site.entries("s").iter().map(|entry| entry.get("v").unwrap().len())),
        sizes
    );
}

#[test]
fn rows_of_xrange_and_flat_lists_keep_their_ids_and_bytes() {
    let site = Site::new();
    site.feed("exec --dir data", "XADD s 1-1 a x a \"\\xff\\n'\\\"\"\nXADD s 2-0 é 'C:\\xa'")
        .output();
    let rows = site.run("exec --dir data --json XRANGE s - +").output();
    let from_redis_cli =
        b"[[\"1-1\",[\"a\",\"x\",\"a\",\"\xff\\n'\\\"\"]],\n[\"2-0\",[\"\xc3\xa9\",\"C:\\\\xa\"]]]";
    let reshaped =
        r#"{"id":"1-1","fields":["a","x","a",{"base64":"/wonIg=="}]} ["2-0",{"é":"C:\\xa"}]"#;
    site.feed("import --dir data own - --escapes bytes", &rows).output();
    assert!(
        site.feed("import --dir data cli -", from_redis_cli).err.contains("line 1 is not UTF-8")
    );
    site.feed("import --dir data jq -", reshaped).output();
    for copy in ["own", "cli", "jq"] {
        assert_eq!(site.entries(copy), site.entries("s"), "{copy}");
    }
    site.feed("import --dir data text - --escapes text", &rows).output();
    assert_eq!(site.entries("text")[0].fields().last().unwrap().1, br#"\xff\n'\""#);
}

#[test]
fn an_import_goes_on_from_a_bad_entry_of_an_array_without_repeating_any() {
    for (input, message, option) in [
        ("[\n{\"n\": 1},\n{\n\"n\": NaN},\n{\"n\": 3}\n]", "line 3: NaN", "--from-line 3"),
        (r#"[{"n": 1}, {"n": NaN}, {"n": 3}]"#, "go on with --skip 1;", "--skip 1"),
    ] {
        let site = Site::new();
        site.feed("import --dir data s -", input).fails_with(message);
        site.feed(&format!("import --dir data s - {option}"), input.replace("NaN", "2")).output();
        assert_eq!(fields(&site, "s"), [1, 2, 3].map(|n| format!(r#"{{"n": "{n}"}}"#)));
    }
    let site = Site::new();
    site.feed("import --dir data s -", r#"[{"n": 1}"#).fails_with("before its array is closed");
    site.feed("import --dir data s -", r#"[{"n": 1},]"#).fails_with("trailing comma");
    site.feed("import --dir data s -", r#"[{"n": 1} {"n": 2}]"#).fails_with("expected `,` or `]`");
}

#[test]
fn a_file_that_cannot_be_read_creates_no_store() {
    let site = Site::new();
    site.run("import --dir data s missing").fails_with("cannot read missing");
    site.run("import --dir data s .").fails_with("cannot read .");
    assert!(!site.path("data").exists());
}

#[test]
fn a_closed_pipe_ends_an_export_quietly_and_a_full_disk_does_not() {
    let site = Site::new();
    site.store().stream("s").append_many(std::iter::repeat_n([("f", "v")], 50_000)).unwrap();
    let mut export = site.command("export --dir data s");
    let mut child = export.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");

    let output = export.stdout(std::fs::File::create("/dev/full").unwrap()).output().unwrap();
    assert!(
        !output.status.success()
            && String::from_utf8_lossy(&output.stderr).contains("cannot write")
    );
}

#[test]
fn an_object_that_only_resembles_an_entry_is_imported_with_a_warning() {
    for (object, is_doubtful) in [
        (r#"{"id": "5-0", "fields": {"a": 1}, "stream": "s"}"#, true),
        (r#"{"orders": [["1-0", ["a", "1"]]]}"#, true),
        (r#"{"fields": 2, "pairs": [["a-b", 1]]}"#, false),
    ] {
        let ran = Site::new().feed("import --dir data s -", object);
        assert_eq!((ran.code, ran.err.contains("as a plain object")), (0, is_doubtful), "{object}");
    }
}
