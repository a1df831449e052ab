//! Pieces a store together from what can be read, and reports or copies the result.

use super::copy::NewStore;
use super::report::{Loss, Report};
use super::segments::{self, Sources};
use super::survey::{Basis, Saved, Survey};
use super::{checkpoint, journal};
use crate::checkpoint::View;
use crate::checkpoint::image::current_id;
use crate::engine::{Host, destination};
use crate::format::checkpoint::Summary;
use crate::format::effect::StreamCounters;
use crate::format::frame::JournalPosition;
use crate::fs::Mode;
use crate::fs::dir::Dir;
use crate::types::error::IoContext;
use crate::types::numbers::{FileNo, Offset, Ordinal, StreamNo};
use crate::types::progress::Meter;
use crate::types::{Damage, Error, Options, Progress, Remote, Result, StreamId, Timestamp};
use std::io;
use std::path::Path;

/// Reads all of the store in `dir`, and reports its damage. It changes nothing.
///
/// A store that was not closed is intact if it will recover.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # streamlog::Store::open(&dir)?.stream("orders").append([("order_id", "1001")])?;
/// let report = streamlog::verify(&dir)?;
/// assert!(report.is_intact() && report.entries == 1);
/// # Ok::<(), streamlog::Error>(())
/// ```
///
/// # Errors
///
/// [`NotAStore`](crate::Error::NotAStore), or [`Locked`](crate::Error::Locked) if the store is open:
/// see [`verify_live`]. Damage is no error.
pub fn verify(dir: impl AsRef<Path>) -> Result<Report> {
    verify_with_progress(dir, |_| {})
}

/// [`verify`], calling `progress` now and then.
pub fn verify_with_progress(
    dir: impl AsRef<Path>,
    mut progress: impl FnMut(Progress),
) -> Result<Report> {
    salvage(&Host::real(dir.as_ref())?, None, &mut progress)
}

/// [`verify_with_progress`] without the store's lock, so that it may be open. It checks the store as it
/// was at one moment, and holds its files open meanwhile.
pub fn verify_live(dir: impl AsRef<Path>, mut progress: impl FnMut(Progress)) -> Result<Report> {
    verify_unlocked(&Host::real(dir.as_ref())?, &mut progress)
}

/// Copies all that can be saved of the store in `dir` into a new store, and reports what could
/// not be. The original is not changed.
///
/// `into` must be missing or empty, and outside `dir`. If this fails or is interrupted, what it
/// has made there does not open.
///
/// ```
/// # let scratch = tempfile::tempdir().unwrap();
/// # let (damaged, new) = (scratch.path().join("data"), scratch.path().join("new"));
/// # streamlog::Store::open(&damaged)?.stream("orders").append([("order_id", "1001")])?;
/// for loss in streamlog::repair(&damaged, &new)?.losses {
///     println!("lost: {loss}");
/// }
/// assert_eq!(streamlog::Store::open(&new)?.stream("orders").len()?, 1);
/// # Ok::<(), streamlog::Error>(())
/// ```
pub fn repair(dir: impl AsRef<Path>, into: impl AsRef<Path>) -> Result<Report> {
    repair_with_progress(dir, into, |_| {})
}

/// [`repair`], calling `progress` now and then.
pub fn repair_with_progress(
    dir: impl AsRef<Path>,
    into: impl AsRef<Path>,
    mut progress: impl FnMut(Progress),
) -> Result<Report> {
    repair_from(Host::real(dir.as_ref())?, into.as_ref(), &mut progress)
}

impl Remote {
    /// [`repair_with_progress`] for a store that has cold segments here. The new store has all its
    /// entries on its own disk, and needs a prefix of its own.
    pub fn repair(
        &self,
        dir: impl AsRef<Path>,
        into: impl AsRef<Path>,
        mut progress: impl FnMut(Progress),
    ) -> Result<Report> {
        let from = Host::real(dir.as_ref())?;
        repair_from(
            Host { dir: from.dir.with_remote(Some(self)), ..from },
            into.as_ref(),
            &mut progress,
        )
    }
}

fn repair_from(from: Host, into: &Path, progress: &mut dyn FnMut(Progress)) -> Result<Report> {
    let into = Host { dir: destination(&from.dir, into)?, ..from.clone() };
    salvage(&from, Some(into), progress)
}

pub(crate) fn salvage(
    from: &Host,
    into: Option<Host>,
    progress: &mut dyn FnMut(Progress),
) -> Result<Report> {
    let dir = &from.dir;
    let names = dir.list(&dir.root)?;
    let _lock =
        names.iter().any(|name| name == "LOCK").then(|| dir.lock(Mode::Read)).transpose()?;
    let (dir, survey) = survey(dir)?;
    // Once the copy is made, nothing may fail.
    let refusal = View::open(&from.dir.with_remote(None), &Options::new()).err();
    let report = piece_together(&Host { dir, ..from.clone() }, survey, into, progress)?;
    Ok(with_refusal(report, refusal))
}

pub(crate) fn verify_unlocked(host: &Host, progress: &mut dyn FnMut(Progress)) -> Result<Report> {
    const TRIES: usize = 30;
    for tries in 0..TRIES {
        host.dir.check_is_store()?;
        let (checkpoint, pinned) = (current_id(&host.dir), host.dir.pinned()?);
        if current_id(&host.dir) != checkpoint {
            continue;
        }
        let (dir, survey) = survey(&pinned)?;
        // After a checkpoint, the writer may have reused the journal while that was being read.
        if current_id(&host.dir) == checkpoint || tries >= TRIES / 10 && survey.report.is_intact() {
            let report = piece_together(&Host { dir, ..host.clone() }, survey, None, progress)?;
            return Ok(with_refusal(report, View::open(&host.dir, &Options::new()).err()));
        }
    }
    let why = io::Error::other("its writer makes checkpoints faster than they can be read");
    Err(why).during("verify", &host.dir.root)
}

/// Adds why opening would refuse the store, unless the findings tell that already.
fn with_refusal(mut report: Report, refusal: Option<Error>) -> Report {
    if let Some(Error::Corrupt { path, offset, damage, .. }) = refusal
        && (damage.is_mix() || report.is_intact())
    {
        report.findings.retain(|finding| finding.path != path);
        report.note(&path, Offset(offset), damage);
        report.findings.rotate_right(1);
    }
    if report.findings.iter().any(|finding| finding.damage.is_mix()) {
        report.losses.insert(0, Loss::OtherFiles);
    }
    report
}

/// Reads the checkpoint and the journal. The directory comes back with the store's ID.
fn survey(dir: &Dir) -> Result<(Dir, Survey)> {
    dir.check_is_store()?;
    dir.check_finished()?;
    let mut survey = Survey::default();
    let summary = checkpoint::read(dir, &mut survey)?;
    let dir = dir.with_id(summary.map(|summary| summary.store).unwrap_or_default());
    replay(&dir, survey, summary).map(|survey| (dir, survey))
}

fn piece_together(
    from: &Host,
    mut survey: Survey,
    into: Option<Host>,
    progress: &mut dyn FnMut(Progress),
) -> Result<Report> {
    let dir = &from.dir;
    if into.is_none() {
        leave_out_cold(dir, &mut survey);
    }
    let sources = segments::find_sources(dir, &mut survey)?;
    survey.resolve_names();
    if let Some(start) = journal::start_of_history(dir)? {
        // The first journal still has every commit, and makes up for any other file.
        let Report { findings, losses, .. } = save(from, &survey, &sources, None, progress)?;
        if !losses.is_empty()
            && let Some(mut whole) = replay_history(dir, start, &survey)?
        {
            whole.report.findings = findings.clone();
            let sources = segments::find_sources(dir, &mut whole)?;
            whole.resolve_names();
            return Ok(Report { findings, ..save(from, &whole, &sources, into, progress)? });
        }
    }
    save(from, &survey, &sources, into, progress)
}

/// Counts the entries of cold segments as sound. [`Remote::verify`] is what checks those.
fn leave_out_cold(dir: &Dir, Survey { streams, report, .. }: &mut Survey) {
    for Saved { stream, log, .. } in streams.values_mut() {
        for segment in log.segments().iter().filter(|segment| dir.is_cold(segment.file.no)) {
            let before = stream.len();
            stream.live.remove(segment.extent.ordinals());
            report.cold_entries += before - stream.len();
        }
    }
    report.entries += report.cold_entries;
}

/// Adds the journal to the checkpoint's `survey`, and checks both against the segments.
fn replay(dir: &Dir, mut survey: Survey, summary: Option<Summary>) -> Result<Survey> {
    match summary {
        Some(summary) if summary.journal.file.no != FileNo(0) => {
            let end = journal::replay(dir, &mut survey, summary.journal)?;
            if segments::show_later_commits(dir, &survey, end.seq)? {
                survey.report.note(&dir.journal(end.file.no), end.offset, Damage::Truncated);
                survey.lose_commits(None);
            }
            survey.journal_end = Some(end);
            return Ok(survey);
        }
        Some(_) if dir.is_unused()? => return Ok(survey),
        Some(_) => {
            survey.report.note(&dir.checkpoint(), Offset(0), Damage::WrongFile);
            survey.report.losses.push(Loss::Streams);
        }
        None => {}
    }
    survey.known_below = StreamNo(0);
    survey.lose_track();
    journal::replay_all(dir, &mut survey)?;
    // That journal may begin before the records that were read, and undo what they say.
    survey.lose_track();
    survey.streams.values_mut().for_each(|saved| saved.basis = Basis::Traces);
    Ok(survey)
}

/// The store as its journals alone tell it, if they are sound and account for all of `known`.
fn replay_history(dir: &Dir, start: JournalPosition, known: &Survey) -> Result<Option<Survey>> {
    let mut whole = Survey::default();
    let end = journal::replay(dir, &mut whole, start)?;
    // Some backups start at commit 0 although they hold streams, but none creates the first again.
    if !whole.has_seen(StreamNo(1))
        || whole.has_lost_track()
        || known.journal_end.is_some_and(|known| known != end)
        || !whole.accounts_for(known)
        || segments::show_later_commits(dir, &whole, end.seq)?
    {
        return Ok(None);
    }
    whole.raise_seen_times(known);
    if known.journal_end.is_none() {
        // Only the checkpoint can tell that the journal still has its end.
        whole.lose_commits(None);
    }
    Ok(Some(whole))
}

fn save(
    from: &Host,
    survey: &Survey,
    sources: &Sources,
    into: Option<Host>,
    progress: &mut dyn FnMut(Progress),
) -> Result<Report> {
    let total =
        survey.streams.values().fold(0, |sum: u64, saved| sum.saturating_add(saved.stream.len()));
    let mut meter = Meter::new(total, progress);
    let mut report = Report {
        streams: survey.streams.values().filter(|saved| !saved.stream.is_hidden()).count() as u64,
        ..survey.report.clone()
    };
    let mut copy = into.map(NewStore::create).transpose()?;
    for saved in survey.streams.values() {
        copy.iter_mut().try_for_each(|copy| copy.begin_stream(&saved.stream))?;
        let counters =
            save_entries(&from.dir, saved, sources, &mut report, copy.as_mut(), &mut meter)?;
        let counters = note_doubts(saved, counters, from.clock.now(), &mut report);
        copy.iter_mut().try_for_each(|copy| copy.finish_stream(&saved.stream, counters))?;
    }
    if report.is_intact() && !report.losses.is_empty() {
        // Every checksum holds, and yet the files do not agree.
        report.note(&from.dir.checkpoint(), Offset(0), Damage::Malformed);
    }
    copy.map(|copy| copy.finish(survey.highest_number())).transpose()?;
    Ok(report)
}

/// Returns the stream's counters, as far as they agree with the entries that were saved.
fn save_entries(
    dir: &Dir,
    saved: &Saved,
    sources: &Sources,
    report: &mut Report,
    mut copy: Option<&mut NewStore>,
    meter: &mut Meter<'_>,
) -> Result<StreamCounters> {
    let (stream, mut losses) = (&saved.stream, Vec::new());
    let first_live =
        saved.log.written_extents().find(|extent| stream.live.any_in(extent.ordinals()));
    let floor = first_live.map(|extent| extent.first_id);
    let mut note_missing = |span: std::ops::Range<Ordinal>, after: StreamId, up_to: StreamId| {
        let span = span.start..span.end.min(stream.live.end());
        // Without a record, there is no telling whether what is not there was still live.
        let in_gaps = if saved.basis == Basis::Traces { 0 } else { saved.gaps.count(span.clone()) };
        if let count @ 1.. = stream.live.count(span) + in_gaps {
            let ids = after.successor().unwrap_or(after).max(floor.unwrap_or_default())..=up_to;
            losses.push(Loss::Entries { stream: stream.name.clone(), count, ids });
        }
    };
    let (mut next, mut last_id, mut len) = (Ordinal(0), StreamId::MIN, 0);
    segments::visit_entries(dir, saved, sources, report, |ordinal, entry| {
        if ordinal < next || entry.id() <= last_id {
            return Ok(());
        }
        if ordinal > next {
            note_missing(next..ordinal, last_id, entry.id().predecessor().unwrap_or_default());
        }
        next = ordinal + 1;
        if saved.rewinds.iter().any(|&(first, id)| ordinal < first && entry.id() >= id) {
            return Ok(());
        }
        (last_id, len) = (entry.id(), len + 1);
        meter.add(1);
        copy.iter_mut().try_for_each(|copy| copy.push(&entry))
    })?;
    let StreamCounters { last_id: recorded, added, max_deleted } = stream.counters;
    note_missing(next..Ordinal::END, last_id, recorded);
    if saved.doubt.is_none()
        && saved.basis == Basis::Whole
        && (recorded < last_id || added < len)
        && report.is_intact()
    {
        report.note(&dir.checkpoint(), Offset(0), Damage::Malformed).stream =
            Some(stream.name.clone());
    }
    report.losses.append(&mut losses);
    report.entries += len;
    Ok(StreamCounters { last_id: recorded.max(last_id), added: added.max(len), max_deleted })
}

/// Notes what is not known of a stream, and returns counters that are safe in spite of it.
fn note_doubts(
    saved: &Saved,
    mut counters: StreamCounters,
    now: Timestamp,
    report: &mut Report,
) -> StreamCounters {
    let stream = || saved.stream.name.clone();
    if saved.basis == Basis::Traces {
        report.losses.push(Loss::History { stream: stream() });
    }
    if saved.basis != Basis::Whole {
        report.losses.push(Loss::Groups { stream: stream() });
    }
    if let Some(seen) = saved.doubt {
        // An automatic ID may have counted on from any ID that was seen.
        let ms = seen.max(counters.last_id).ms().max(now.as_millis());
        counters.last_id = ms.checked_add(1).map_or(StreamId::MAX, |ms| StreamId::new(ms, 0));
        report.losses.push(Loss::LastId { stream: stream(), raised_to: counters.last_id });
    }
    counters
}
