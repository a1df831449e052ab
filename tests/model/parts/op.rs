//! Every call that the store offers, as plain data.

use streamlog::{Fetch, NewId, ReadFrom, Refs, Retention, Start, StreamId};

pub type Key = &'static str;
pub type Fields = Vec<(Vec<u8>, Vec<u8>)>;

#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    MaxLen(u64),
    MinId(StreamId),
}

#[derive(Clone, Copy, Debug)]
pub struct TrimSpec {
    pub threshold: Threshold,
    pub approximate: bool,
    /// Only with `approximate`.
    pub limit: Option<u64>,
    pub refs: Refs,
}

#[derive(Clone, Debug)]
pub struct AppendSpec {
    pub id: NewId,
    pub fields: Fields,
    pub trim: Option<TrimSpec>,
    /// The producer, and the key unless it comes from the content.
    pub key: Option<(Key, Option<Key>)>,
    pub existing_only: bool,
    pub condition: Option<Condition>,
}

#[derive(Clone, Copy, Debug)]
pub enum Condition {
    LastId(StreamId),
    New,
}

#[derive(Clone, Copy, Debug)]
pub struct ClaimSpec {
    pub min_idle: u64,
    pub just_id: bool,
    pub idle: Option<u64>,
    /// Overrides `idle`.
    pub time: Option<u64>,
    pub deliveries: Option<u64>,
    pub force: bool,
    pub last_id: StreamId,
}

#[derive(Clone, Copy, Debug)]
pub enum NackMode {
    Silent,
    Fail,
    Fatal,
    Set(u64),
}

#[derive(Clone, Debug)]
pub enum StreamOp {
    Append(AppendSpec),
    AppendMany(Vec<(NewId, Fields)>),
    Trim(TrimSpec),
    Delete(Vec<StreamId>, Refs),
    SetCounters {
        last: StreamId,
        added: Option<u64>,
        max_deleted: StreamId,
    },
    ConfigureKeys {
        seconds: Option<u64>,
        max_keys: Option<u32>,
    },
    RecordKey(Key, Key, StreamId),
    /// Takes from the back where `ends` has a set bit, and from the front otherwise.
    Range {
        first: StreamId,
        last: StreamId,
        count: usize,
        ends: u64,
    },
    Get(StreamId),
    Create,
    Drop,
    Rename {
        to: Key,
        replace: bool,
    },
    ExpireAt(u64),
    Persist,
    SetRetention(Option<Retention>),
    /// Only in a batch.
    Require(Condition),
}

#[derive(Clone, Debug)]
pub enum GroupOp {
    Create {
        start: Start,
        entries_read: Option<u64>,
        existing_only: bool,
    },
    SetCursor {
        start: Start,
        entries_read: Option<u64>,
    },
    Destroy,
    CreateConsumer(Key),
    DeleteConsumer(Key),
    Retire(Key),
    SetDeadLetter(Option<(u64, Key)>),
    /// Only in a batch.
    RequirePending(Vec<StreamId>),
    Ack(Vec<StreamId>),
    AckDelete(Vec<StreamId>, Refs),
    Nack {
        ids: Vec<StreamId>,
        mode: NackMode,
        force: bool,
    },
    Claim(Key, Vec<StreamId>, ClaimSpec),
    AutoClaim {
        consumer: Key,
        min_idle: u64,
        start: StreamId,
        count: usize,
        just_id: bool,
    },
    Pending {
        first: StreamId,
        last: StreamId,
        count: usize,
        consumer: Option<Key>,
        min_idle: u64,
    },
}

#[derive(Clone, Debug)]
pub struct GroupRead {
    pub group: Key,
    pub consumer: Key,
    pub streams: Vec<(Key, Fetch)>,
    pub count: usize,
    pub no_ack: bool,
    pub claim: Option<u64>,
}

#[derive(Clone, Debug)]
pub enum Op {
    Stream(Key, StreamOp),
    Group(Key, Key, GroupOp),
    Read {
        streams: Vec<(Key, ReadFrom)>,
        count: usize,
    },
    ReadGroup(GroupRead),
    DeleteAll,
    /// Only appends, trims, deletes, acknowledgements and requirements.
    Batch(Vec<Op>),
    Transaction {
        ops: Vec<Op>,
        commit: bool,
    },
}

/// A result as text, or the name of the error.
pub type Reply = Result<String, String>;

pub fn text(value: impl std::fmt::Debug) -> Reply {
    Ok(format!("{value:?}"))
}

/// An entry in a reply.
pub fn entry_text<'a>(id: StreamId, fields: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> String {
    let fields =
        fields.map(|(name, value)| format!(" {}={}", name.escape_ascii(), value.escape_ascii()));
    format!("{id}{}", fields.collect::<String>())
}
