//! The Redis commands in docs/guide.md. Its programs are doctests.

use crate::Site;

#[test]
fn the_commands_in_the_guide_get_the_replies_that_it_shows() {
    let blocks = Vec::from_iter(include_str!("../../docs/guide.md").split("```text\n").skip(1));
    assert_eq!(blocks.len(), 4);
    for block in blocks {
        let lines = block.split_once("```").unwrap().0.split_inclusive('\n');
        let (commands, replies): (String, String) = lines.partition(|line| line.starts_with("> "));
        let script = String::from_iter(commands.split_inclusive('\n').map(|line| &line[2..]));
        assert_eq!(Site::new().feed("exec --dir data --no-raw", script).output(), replies);
    }
}
