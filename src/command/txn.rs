//! What a command works with: the state, the time, and a place for its effects.

use super::storage::Storage;
use crate::format::bodies::BodyWriter;
use crate::format::codec::Reader;
use crate::format::effect::Effect;
use crate::format::entry_list::{EntryList, Run};
use crate::format::group_effect::GroupEffect;
use crate::state::finder::Finder;
use crate::state::group::Group;
use crate::state::note::Note;
use crate::state::place::{Entries, EntriesSnapshot};
use crate::state::rule_index::RuleIndex;
use crate::state::schedule::Schedule;
use crate::state::stream::Stream;
use crate::state::{State, Touch};
use crate::types::numbers::{Ordinal, Seq, StreamNo};
use crate::types::space::SpaceClass;
use crate::types::{Error, Limit, Name, Options, Result, StreamId, Timestamp};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

/// How many streams expire at once. It keeps each commit under the smallest limit on commit size.
pub(crate) const STREAMS_PER_COMMIT: usize = 40;

/// The commit that is being put together.
#[derive(Default)]
pub(crate) struct Changes {
    pub effects: Vec<u8>,
    /// How many bytes of them follow from rules, in the commands that are over.
    pub bookkeeping_bytes: usize,
    /// Collected only while this is `Some`, because usually nobody waits.
    pub touched: Option<Vec<(Name, Touch)>>,
}

impl Changes {
    /// Goes back to when it had this many bytes of effects, and this many touches.
    pub fn truncate(&mut self, effects: usize, touched: usize) {
        self.effects.truncate(effects);
        self.touched.iter_mut().for_each(|all| all.truncate(touched));
    }
}

pub(crate) struct Txn<'a> {
    pub now: Timestamp,
    pub options: &'a Options,
    /// How many bytes of its effects are dead letters.
    pub letter_bytes: usize,
    bookkeeping_bytes: Cell<usize>,
    state: &'a mut State,
    storage: &'a mut dyn Storage,
    changes: RefCell<&'a mut Changes>,
    notes: RefCell<Vec<(StreamNo, Note)>>,
    seq: Seq,
    /// Where this command's effects start, and where those start that are not yet applied.
    start: usize,
    applied: usize,
    touched_before: usize,
    /// The state before the command, once it has been changed ahead of the command's end.
    undo: Option<State>,
    is_broken: bool,
    observed: Cell<Seq>,
    saw_expired: Cell<bool>,
    /// Some of the streams that it has met and that time should have changed, if that is asked for.
    due: Option<RefCell<BTreeSet<StreamNo>>>,
    space_class: Cell<Option<SpaceClass>>,
}

impl<'a> Txn<'a> {
    /// Starts a command of commit `seq`.
    pub fn new(
        state: &'a mut State,
        storage: &'a mut dyn Storage,
        changes: &'a mut Changes,
        options: &'a Options,
        seq: Seq,
        now: Timestamp,
    ) -> Self {
        Self {
            now,
            storage,
            options,
            letter_bytes: 0,
            bookkeeping_bytes: Cell::new(0),
            state,
            seq,
            start: changes.effects.len(),
            applied: changes.effects.len(),
            touched_before: changes.touched.as_ref().map_or(0, Vec::len),
            changes: RefCell::new(changes),
            notes: RefCell::default(),
            undo: None,
            is_broken: false,
            observed: Cell::new(Seq(0)),
            saw_expired: Cell::new(false),
            due: None,
            space_class: Cell::new(None),
        }
    }

    pub fn stream(&self, name: &[u8]) -> Option<&Stream> {
        let stream = self.state.by_name(name);
        self.observe(stream.map_or(self.state.name_freed_at, |stream| stream.changed_at));
        self.note_expired(stream);
        stream
    }

    pub fn existing(&self, name: &Name) -> Result<&Stream> {
        self.stream(name).ok_or_else(|| Error::NoSuchStream { stream: name.clone() })
    }

    pub fn group(&self, stream: &Name, group: &Name) -> Result<(&Stream, &Group)> {
        let stream = self.existing(stream)?;
        Ok((stream, stream.group(group)?))
    }

    /// The whole state, for a command whose result depends on every stream.
    pub fn all(&self) -> &State {
        self.observe(self.state.seq);
        self.note_expired(self.state.due(self.now));
        self.state
    }

    pub fn is_format_1(&self) -> bool {
        self.state.is_format_1
    }

    /// For before an effect that format 1 lacks.
    pub fn check_upgraded(&self) -> Result<()> {
        match self.is_format_1() {
            true => Err(Error::InvalidArgument(
                "this needs the store's format upgraded, for which its disk has no room yet",
            )),
            false => Ok(()),
        }
    }

    /// Whether the commit that is being put together has changed `stream`.
    pub fn has_changed(&self, stream: &Stream) -> bool {
        stream.changed_at >= self.seq
    }

    /// For work that was planned on a snapshot, and tells nobody what it saw.
    pub fn numbered(&self, no: StreamNo) -> Option<&Stream> {
        self.state.get(no)
    }

    pub fn finder<'s>(&'s self, stream: &'s Stream) -> Finder<'s> {
        Finder::new(self.entries(stream))
    }

    pub fn entries<'s>(&'s self, stream: &'s Stream) -> Entries<'s> {
        Entries::of(stream, self.storage)
    }

    /// The stream's entries, to be read once the command is over.
    pub fn snapshot(&self, stream: &Stream) -> EntriesSnapshot {
        EntriesSnapshot::new(stream, self.storage.snapshot(stream.no))
    }

    /// Says that its result may keep this many bytes of blocks in memory, so that none of those
    /// is read twice.
    pub fn will_return(&self, bytes: usize) {
        self.storage.will_return(bytes);
    }

    pub fn will_take_long(&self) -> Result<()> {
        self.storage.will_take_long()
    }

    fn observe(&self, seq: Seq) {
        self.observed.set(self.observed.get().max(seq));
    }

    fn note_expired<'s>(&self, streams: impl IntoIterator<Item = &'s Stream>) {
        let mut streams = streams.into_iter();
        if let Some(due) = &self.due {
            let met = streams.filter(|stream| stream.is_due(self.now)).take(STREAMS_PER_COMMIT);
            due.borrow_mut().extend(met.map(|stream| stream.no));
        } else if streams.any(|stream| stream.has_expired(self.now)) {
            self.saw_expired.set(true);
        }
    }

    /// Has it collect the streams that it meets and that time should have changed.
    pub fn watch_for_due(&mut self) {
        self.due = Some(RefCell::default());
    }

    pub fn take_due(&mut self) -> Option<BTreeSet<StreamNo>> {
        self.due.take().map(RefCell::into_inner).filter(|due| !due.is_empty())
    }

    /// Whether the command has met a stream that should have been deleted by now.
    pub fn saw_expired(&self) -> bool {
        self.saw_expired.get()
    }

    /// The latest commit that the command's result depends on.
    pub fn observed(&self) -> Seq {
        self.observed.get()
    }

    /// Creates a stream. Another can be created only after [`apply_pending`](Self::apply_pending).
    pub fn create(&self, name: &[u8]) -> Result<StreamNo> {
        self.create_as(name, self.rules().is_dead_letter_target(name))
    }

    /// A record of other streams may have no group, and so is not given a default rule for queues.
    pub fn create_as(&self, name: &[u8], is_record: bool) -> Result<StreamNo> {
        Limit::Name.check(name.len(), Name::MAX_LEN)?;
        let no = self.state.next_stream;
        self.emit(no, &Effect::Create { name });
        if let rule @ Some(_) =
            self.options.default_retention.filter(|rule| !(is_record && rule.acked))
        {
            self.emit(no, &Effect::SetRetention(rule));
        }
        Ok(no)
    }

    /// Takes back such a rule from a stream that only now becomes a record.
    pub fn make_record(&self, stream: &Stream) {
        if stream
            .retention()
            .is_some_and(|rule| rule.acked && Some(rule) == self.options.default_retention)
        {
            self.emit(stream.no, &Effect::SetRetention(None));
        }
    }

    /// Deletes a stream, with its scheduled entries.
    pub fn delete(&self, stream: &Stream) {
        for no in self.rules().schedule_of(stream.no).into_iter().chain([stream.no]) {
            self.emit(no, &Effect::Delete);
        }
    }

    /// The hidden stream with its scheduled entries.
    pub fn schedule_of(&self, owner: &Stream) -> Option<(&Stream, &Schedule)> {
        self.state.schedule_of(owner.no).inspect(|(hidden, _)| self.observe(hidden.changed_at))
    }

    pub fn next_stream(&self) -> StreamNo {
        self.state.next_stream
    }

    pub fn rules(&self) -> &RuleIndex {
        &self.state.rules
    }

    /// Queues an effect. The command does not see it until [`apply_pending`](Self::apply_pending).
    pub fn emit(&self, stream: StreamNo, effect: &Effect<'_>) {
        if let Some(class) = effect.space_class() {
            self.set_space_class(self.space_class.get().map_or(class, |other| other.min(class)));
        }
        effect.encode(&mut self.changes.borrow_mut().effects, stream);
    }

    /// Emits entries, of which the first takes the ordinal `first`. No other stream hears of them.
    #[inline]
    pub fn append(&self, no: StreamNo, first: Ordinal, ids: &[StreamId], bodies: &BodyWriter) {
        let listed;
        let entries = match (bodies.as_run(), ids) {
            // They ascend, so none is left out between these.
            (Some((names, values)), &[first_id @ last] | &[first_id, .., last])
                if first_id.ms() == last.ms()
                    && last.seq() - first_id.seq() < ids.len() as u64
                    && !self.is_format_1() =>
            {
                EntryList::Run(Run { first_id, count: ids.len() as u64, names, values })
            }
            _ => {
                listed = bodies.listed();
                EntryList::Listed { ids: ids.into(), bodies: &listed }
            }
        };
        self.emit(no, &Effect::Append { first, entries });
    }

    pub fn emit_group(&self, stream: &Stream, group: &[u8], effect: GroupEffect<'_>) {
        self.emit(stream.no, &Effect::Group(group, effect));
    }

    /// Runs `emit`, whose effects follow from the store's rules. The caller cannot ask for fewer of
    /// them.
    pub fn for_bookkeeping<T>(&self, emit: impl FnOnce() -> T) -> T {
        let (before, counted) = (self.own_len(), self.bookkeeping_bytes.get());
        let result = emit();
        self.bookkeeping_bytes.set(counted + self.own_len() - before);
        result
    }

    /// Bytes of its effects that do not count against the limit on a commit's size.
    pub fn exempt(&self) -> usize {
        self.letter_bytes + self.bookkeeping_bytes.get() + self.changes.borrow().bookkeeping_bytes
    }

    /// For a command that stands, so that the later ones of its transaction are not refused for its
    /// bookkeeping.
    pub fn carry_bookkeeping(&mut self) {
        self.changes.get_mut().bookkeeping_bytes += self.bookkeeping_bytes.take();
    }

    /// Queues a change that is not committed. It is applied just before the queued effects.
    pub fn note(&self, stream: StreamNo, note: Note) {
        self.notes.borrow_mut().push((stream, note));
    }

    /// Lets the effects wake a read that only begins to wait when this command ends.
    pub fn wake_own_read(&self) {
        self.changes.borrow_mut().touched.get_or_insert_default();
    }

    pub fn set_space_class(&self, space_class: SpaceClass) {
        self.space_class.set(Some(space_class));
    }

    pub fn space_class(&self) -> SpaceClass {
        self.space_class.get().unwrap_or(SpaceClass::Work)
    }

    /// Whether the command gives disk space back. This applies its pending effects.
    pub fn frees_space(&mut self) -> Result<bool> {
        self.apply_pending()?;
        let mut effects = Reader(&self.changes.get_mut().effects[self.start..]);
        let changed: BTreeSet<_> =
            std::iter::from_fn(|| Effect::decode(&mut effects)).map(|(no, _)| no).collect();
        let live = |state: &State, no| state.get(no).map(|s| s.live.clone()).unwrap_or_default();
        let frees =
            |before, no| self.storage.frees_space(no, &live(before, no), &live(self.state, no));
        Ok(self.undo.as_ref().is_some_and(|before| changed.iter().any(|&no| frees(before, no))))
    }

    /// The size of the whole commit, if this command has added to it.
    pub fn commit_len(&self) -> Option<usize> {
        Some(self.changes.borrow().effects.len()).filter(|&len| len > self.start)
    }

    /// The size of this command's effects so far.
    pub fn own_len(&self) -> usize {
        self.changes.borrow().effects.len() - self.start
    }

    /// Lets the rest of the command see its effects so far. That costs a snapshot to go back to,
    /// and copies of whatever changes under it.
    pub fn apply_pending(&mut self) -> Result<()> {
        if self.undo.is_none() && (self.commit_len().is_some() || !self.notes.get_mut().is_empty())
        {
            self.undo = Some(self.state.clone());
            self.storage.save();
        }
        self.apply()
    }

    #[inline]
    pub fn apply_notes(&mut self) {
        if !self.notes.get_mut().is_empty() {
            self.notes.get_mut().drain(..).for_each(|(no, note)| self.state.note(no, note));
        }
    }

    /// Applies the queued notes, and the queued effects from the same bytes that recovery will read.
    pub fn apply(&mut self) -> Result<()> {
        self.apply_notes();
        let Changes { effects, touched, .. } = self.changes.get_mut();
        let mut note = |name: &Name, touch: Touch| {
            if let Some(touched) = touched {
                touched.push((name.clone(), touch));
            }
        };
        let applied = self.state.apply(
            &effects[self.applied..],
            self.seq,
            self.storage.observer(),
            &mut note,
        );
        self.applied = effects.len();
        self.is_broken |= applied.is_none();
        applied.ok_or(Error::Internal("an effect does not fit the state"))
    }

    /// Whether applying failed, which may have left the state half changed.
    pub fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// Takes back everything that the command did.
    pub fn discard(&mut self) {
        self.changes.get_mut().truncate(self.start, self.touched_before);
        self.notes.get_mut().clear();
        self.bookkeeping_bytes.set(0);
        self.applied = self.start;
        if let Some(before) = self.undo.take() {
            *self.state = before;
            self.storage.roll_back();
        }
    }
}
