//! `streamlog info --watch`: how streams and groups move from one look to the next.

use crate::escape;
use crate::opening::Result;
use crate::table::table;
use console::Term;
use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind, Write};
use std::thread;
use std::time::{Duration, Instant, SystemTime};
use streamlog::{GroupStats, Name, StreamStats};

/// How many looks a sparkline shows.
const HISTORY: usize = 20;
/// The lines of a full screen that show no stream or group, the cursor's included.
const HEADING_LINES: usize = 8;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// A count that only grows, unless its owner is made anew.
#[derive(Default)]
struct Trend {
    total: i128,
    /// Entries a second.
    rate: Option<f64>,
    backlogs: VecDeque<u64>,
}

impl Trend {
    fn next(before: Option<Self>, total: i128, elapsed: Duration) -> Self {
        let grown = before.as_ref().map(|before| total - before.total).filter(|grown| *grown >= 0);
        let rate = grown.map(|grown| grown as f64 / elapsed.as_secs_f64());
        Self { total, rate, ..before.unwrap_or_default() }
    }

    fn rate(&self) -> String {
        self.rate.map_or("-".into(), |rate| format!("{rate:.*}", usize::from(rate < 10.0)))
    }

    /// From zero to the highest backlog that it shows. Only zero is the lowest bar.
    fn sparkline(&self) -> String {
        let highest =
            self.backlogs.iter().fold(1, |highest, backlog| highest.max(u128::from(*backlog)));
        self.backlogs
            .iter()
            .map(|backlog| BARS[(u128::from(*backlog) * 7).div_ceil(highest) as usize])
            .collect()
    }
}

/// By stream, and by group if it is a group's.
#[derive(Default)]
struct Trends(HashMap<(Name, Option<Name>), Trend>);

impl Trends {
    /// What has gone is forgotten.
    fn next(mut self, streams: &[StreamStats], elapsed: Duration) -> Self {
        let mut trends = HashMap::new();
        for stream in streams {
            let (key, added) = ((stream.name.clone(), None), i128::from(stream.entries_added));
            trends.insert(key.clone(), Trend::next(self.0.remove(&key), added, elapsed));
            for group in &stream.groups {
                let key = (stream.name.clone(), Some(group.name.clone()));
                let read = added - i128::from(group.backlog) - i128::from(group.missed);
                let mut trend = Trend::next(self.0.remove(&key), read, elapsed);
                trend.backlogs.push_back(group.backlog);
                trend.backlogs.drain(..trend.backlogs.len().saturating_sub(HISTORY));
                trends.insert(key, trend);
            }
        }
        Self(trends)
    }

    /// If it needs more lines than `room`, the busiest streams and the longest backlogs stay.
    fn frame(&self, streams: &[StreamStats], room: usize) -> String {
        let stream_row = |stream: &StreamStats| {
            let rate = self.0[&(stream.name.clone(), None)].rate();
            vec![
                escape::name(&stream.name),
                stream.len.to_string(),
                rate,
                stream.scheduled.to_string(),
            ]
        };
        let group_row = |(stream, group): (&StreamStats, &GroupStats)| {
            let trend = &self.0[&(stream.name.clone(), Some(group.name.clone()))];
            vec![
                escape::name(&stream.name),
                escape::name(&group.name) + if group.is_paused { " (paused)" } else { "" },
                trend.rate(),
                group.pending.to_string(),
                group.waiting.to_string(),
                group.backlog.to_string(),
                trend.sparkline(),
            ]
        };
        let groups = streams
            .iter()
            .flat_map(|stream| stream.groups.iter().map(move |group| (stream, group)));
        let (mut streams, mut groups) = (Vec::from_iter(streams), Vec::from_iter(groups));
        let room = room.saturating_sub(HEADING_LINES).max(2);
        let hidden = (streams.len() + groups.len()).saturating_sub(room);
        if hidden > 0 {
            let rate =
                |stream: &StreamStats| self.0[&(stream.name.clone(), None)].rate.unwrap_or(0.0);
            streams.sort_by_cached_key(|stream| Reverse(rate(stream).ceil() as u64));
            groups.sort_by_key(|(_, group)| Reverse(group.backlog));
            groups.truncate(room - streams.len().min(room / 2));
            streams.truncate(room - groups.len());
        }
        let parts = [
            Some(humantime::format_rfc3339_seconds(SystemTime::now()).to_string()),
            table(
                &["STREAM", ">LENGTH", ">ADDED/S", ">SCHEDULED"],
                streams.into_iter().map(stream_row),
            )
            .or(Some("no streams".into())),
            table(
                &["STREAM", "GROUP", ">READ/S", ">PENDING", ">WAITING", ">BACKLOG", "TREND"],
                groups.into_iter().map(group_row),
            ),
            (hidden > 0).then(|| format!("and {hidden} more; name a stream to see only that")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
    }
}

/// Draws over the frame before. A line that wrapped or scrolled would leave parts of that behind.
/// It changes no mode of the terminal, so Ctrl-C needs no cleaning up.
fn redrawn(frame: &str, (rows, columns): (u16, u16)) -> String {
    let lines = frame.lines().take(usize::from(rows).saturating_sub(1).max(1));
    let width = usize::from(columns).saturating_sub(1).max(1);
    let line = |line| format!("{}\x1b[K\n", console::truncate_str(line, width, "…"));
    format!("\x1b[H{}\x1b[J", lines.map(line).collect::<String>())
}

/// Goes on until it is interrupted, or nobody reads.
pub fn watch(interval: Duration, mut look: impl FnMut() -> Result<Vec<StreamStats>>) -> Result<()> {
    let (mut trends, mut before) = (Trends::default(), Instant::now());
    loop {
        let now = Instant::now();
        let streams = look()?;
        (trends, before) = (trends.next(&streams, now - before), now);
        let text = match Term::stdout().size_checked() {
            Some(size) => redrawn(&trends.frame(&streams, size.0.into()), size),
            None => trends.frame(&streams, usize::MAX) + "\n\n",
        };
        match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            written => written?,
        }
        thread::sleep(interval.saturating_sub(now.elapsed()));
    }
}
