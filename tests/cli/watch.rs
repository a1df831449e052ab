//! `info --watch`.

use crate::Site;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use streamlog::{Read, Start};

#[test]
fn a_watch_follows_a_writer_with_rates_and_the_trend_of_the_backlog() {
    let site = Site::new();
    let stream = site.store().stream("orders");
    let group = stream.create_group("billing", Start::Beginning).unwrap();
    let mut command = site.command("info --dir data --watch --interval 100ms");
    let mut watch = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().take(2000);
    let mut row_with = |at: usize, cell: &str| {
        let cells = |line: String| Vec::from_iter(line.split_whitespace().map(String::from));
        let mut rows = lines.by_ref().map(|line| cells(line.unwrap()));
        rows.find(|row| row.get(at).is_some_and(|own| own == cell)).unwrap()
    };
    let rate = |cell: &str| cell.parse::<f64>().unwrap();

    assert_eq!(row_with(1, "billing"), ["orders", "billing", "-", "0", "0", "0", "▁"]);
    stream.append_many([[("f", "v")]; 70]).unwrap();
    assert!(rate(&row_with(1, "70")[2]) > 0.0);
    let row = row_with(5, "70");
    assert!(rate(&row[2]) == 0.0 && row[6].ends_with("▁█"), "{row:?}");
    group.consumer("c").read(Read::new().count(40)).unwrap();
    let row = row_with(5, "30");
    assert!(rate(&row[2]) > 0.0 && row[3] == "40" && row[6].ends_with("█▄"), "{row:?}");
    stream.delete_stream().unwrap();
    assert_eq!(row_with(0, "no"), ["no", "streams"]);

    drop(lines);
    assert!(watch.wait().unwrap().success());
    site.run("info --dir data missing --watch").fails_with("there is no stream");
}
