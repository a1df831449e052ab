//! Users' text stays text on a terminal.

use crate::Site;

/// A colour, its one-character form, a delete, and three marks that reorder a line.
const NAME: &str = "a\u{1b}[31m\u{9b}\u{7f}\u{202e}\u{2066}\u{200f}é";
const SHOWN: &str = r"a\u{1b}[31m\u{9b}\u{7f}\u{202e}\u{2066}\u{200f}é";
const IN_JSON: &str = r"a\u001b[31m\u009b\u007f\u202e\u2066\u200fé";

#[test]
fn control_and_direction_characters_are_escaped_wherever_they_are_shown() {
    let site = Site::new();
    let stream = site.store().stream(NAME);
    stream.append([(NAME, NAME)]).unwrap();
    stream.create_group(NAME, streamlog::Start::Beginning).unwrap();
    drop(stream);
    for (args, expected) in [
        ("info --dir data", SHOWN),
        ("info --dir data --json", IN_JSON),
        ("info --dir data @2", SHOWN),
        ("info --dir @", SHOWN),
        ("info --dir data --@", SHOWN),
        ("export --dir data @", IN_JSON),
        ("export --dir data s --from @", SHOWN),
        ("backup --dir data copy@", SHOWN),
        ("exec --dir data --json XRANGE @ - +", IN_JSON),
        ("exec --dir data --no-raw XGROUP CREATECONSUMER @ 2@ c", SHOWN),
        ("exec --dir data --raw @", SHOWN),
    ] {
        let ran = site.run(&args.replace('@', NAME));
        let said = ran.out + &ran.err;
        let is_plain = said.chars().all(|c| matches!(c, ' '..='~' | '\n' | 'é'));
        assert!(is_plain && said.contains(expected), "{args}: {said:?}");
    }
}

#[test]
fn a_path_cannot_forge_a_line_of_the_log() {
    let site = Site::new();
    let mut server = crate::process::Process::start(&site.path("a\nERROR \u{202e}b"), &[]);
    let log = server.signal("TERM").1;
    assert!(log.contains(r"a\nERROR \u{202e}b") && !log.contains("\nERROR"), "{log:?}");
}
