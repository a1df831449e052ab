//! Makes commands from the templates in `vocabulary`, aimed at what the streams hold.

use crate::inexact::ApproximateTrim;
use crate::state::{Group, Stream, Streams};
use crate::vocabulary::*;
use crate::words::{Command, Id, Word, id_text};
use fastrand::Rng;

static MISSING: Stream = Stream {
    ids: Vec::new(),
    last_id: (0, 0),
    added: 0,
    expires_at: -2,
    groups: Vec::new(),
    was_rewound: false,
};

/// Makes commands about one stream and, mostly, one of its groups.
pub struct Generator<'a> {
    rng: &'a mut Rng,
    pub key: &'static [u8],
    stream: &'a Stream,
    group: Option<&'a Group>,
}

/// The parts of `text` between the `separator`s that are outside any brackets.
fn split(text: &str, separator: char) -> Vec<&str> {
    let mut depth = 0;
    let ends_part = |c: char| {
        depth += i32::from("<{".contains(c)) - i32::from(">}".contains(c));
        depth == 0 && c == separator
    };
    text.split(ends_part).collect()
}

/// Favours the first items.
fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len()).min(rng.usize(..items.len()))]
}

impl<'a> Generator<'a> {
    pub fn new(rng: &'a mut Rng, streams: &'a Streams) -> Self {
        let key = pick(rng, KEYS);
        let stream = streams.get(key).unwrap_or(&MISSING);
        let group = rng.choice(&stream.groups).filter(|_| rng.u32(..20) > 0);
        Self { rng, key, stream, group }
    }

    pub fn any(&mut self, is_queuing: bool) -> Command {
        if is_queuing && self.one_in(5) {
            return self.command("<EXEC|EXEC|EXEC|EXEC|EXEC|EXEC|exec|DISCARD>");
        }
        let mut left = self.rng.u32(..COMMANDS.iter().map(|(weight, _)| weight).sum::<u32>());
        let is_chosen = |(weight, _): &&(u32, &str)| {
            left.checked_sub(*weight).map(|rest| left = rest).is_none()
        };
        let mut command = self.command(COMMANDS.iter().find(is_chosen).unwrap().1);
        if self.one_in(if is_queuing { 12 } else { 4 }) {
            (0..pick(self.rng, &[1, 2, 3])).for_each(|_| self.garble(&mut command.0));
        }
        command
    }

    pub fn blocking_read(&mut self) -> Command {
        self.command(BLOCKING_READ)
    }

    pub fn many_appends(&mut self) -> Vec<Command> {
        let template = format!("XADD %key {}-* %fields <|f %long>", self.stream.last_id.0);
        (0..self.rng.u32(100..500)).map(|_| self.command(&template)).collect()
    }

    pub fn approximate_trim(&mut self) -> ApproximateTrim {
        let rule = self.command("<MAXLEN %length|MINID %id>");
        let (kind, threshold) = (rule.name(), rule.upper(1));
        let refs = self.command("{%refs}");
        let limit = pick(self.rng, &[None, Some(0), Some(1), Some(3), Some(120)]);
        let cap = limit.map(|limit| format!("LIMIT {limit}")).unwrap_or_default();
        let options = format!("%key {kind} ~ {threshold} {cap} {refs}");
        ApproximateTrim {
            command: self.command(&format!("<XTRIM {options}|XADD {options} %new-id f v>")),
            exact: self.command(&format!("XTRIM %key {kind} {threshold} {refs}")),
            limit: limit.filter(|&limit| limit > 0),
        }
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    fn garble(&mut self, words: &mut Vec<Word>) {
        let (len, at) = (words.len(), self.rng.usize(1..=words.len()));
        match self.rng.u32(..10) {
            0 => words.iter_mut().take(at).for_each(|word| word.make_ascii_lowercase()),
            1 => words.truncate(at),
            2 if at < len => drop(words.remove(at)),
            3 if at < len => words.swap(at, self.rng.usize(1..len)),
            4 if at < len => {
                let again = words[at..len.min(at + self.rng.usize(1..4))].to_vec();
                let to = if self.rng.bool() { at } else { len };
                words.splice(to..to, again);
            }
            5..8 if at < len => words[at] = self.oddity(),
            _ => words.insert(at, self.oddity()),
        }
    }

    fn oddity(&mut self) -> Word {
        if self.one_in(8) {
            return self.command("<%text|%id|%long|%group|%other-key>").0.remove(0);
        }
        self.rng.choice(ODDITIES.split('|').collect::<Vec<_>>()).unwrap().into()
    }

    fn command(&mut self, template: &str) -> Command {
        let mut words = Vec::new();
        self.expand(template, &mut words);
        Command(words)
    }

    fn expand(&mut self, template: &str, words: &mut Vec<Word>) {
        for token in split(template, ' ').into_iter().filter(|token| !token.is_empty()) {
            let inside = token.get(1..token.len() - 1).unwrap_or_default();
            if token.starts_with('<') {
                let choice = self.rng.choice(split(inside, '|')).unwrap();
                self.expand(choice, words);
            } else if token.starts_with('{') {
                let mut options = split(inside, ',');
                options.retain(|_| self.rng.u32(..5) < 2);
                self.rng.shuffle(&mut options);
                options.into_iter().for_each(|option| self.expand(option, words));
            } else if let Some((_, choices)) = CHOICES.iter().find(|(name, _)| *name == token) {
                let choice = pick(self.rng, &choices.split('|').collect::<Vec<_>>());
                self.expand(choice, words);
            } else {
                self.fill(token, words);
            }
        }
    }

    fn fill(&mut self, token: &str, words: &mut Vec<Word>) {
        let word: Word = match token {
            "%key" => self.key.into(),
            "%other-key" => pick(self.rng, KEYS).into(),
            "%group" if let Some(group) = self.group => group.name.clone(),
            "%group" | "%new-group" => pick(self.rng, GROUPS).into(),
            "%consumer" => pick(self.rng, CONSUMERS).into(),
            "%text" => pick(self.rng, TEXTS).into(),
            // As an ID it is 1-0, up to the longest that an ID may be.
            "%long" => format!("{:0>1$}", 1, pick(self.rng, &[127, 128, 200, 1500])).into(),
            // It would close a bracket in a template.
            "%next" => ">".into(),
            "%id" => id_text(self.id()).into(),
            "%pending" => id_text(self.pending_id()).into(),
            "%open" => format!("({}", self.command("<%id|%id|%ms>")).into(),
            "%ms" => self.id().0.to_string().into(),
            "%last-id" => id_text(self.stream.last_id).into(),
            "%new-id" => self.new_id().into(),
            "%added" => self.stream.added.saturating_add(self.rng.i64(-1..3)).to_string().into(),
            "%length" => {
                let len = self.stream.ids.len();
                let fewer =
                    if self.one_in(4) { self.rng.usize(..=len) } else { self.rng.usize(..4) };
                (len + 1).saturating_sub(fewer).to_string().into()
            }
            "%fields" => {
                let pairs = pick(self.rng, &[1, 2, 3]);
                return (0..2 * pairs).for_each(|_| self.fill("%text", words));
            }
            "%ids" | "%counted-ids" => {
                let count = self.rng.usize(1..5);
                words.extend((token == "%counted-ids").then(|| count.to_string().into()));
                return (0..count).for_each(|_| self.expand("<%pending|%pending|%id>", words));
            }
            _ => {
                assert!(!token.starts_with('%'), "no such placeholder: {token}");
                token.into()
            }
        };
        words.push(word);
    }

    fn id(&mut self) -> Id {
        let live = self.rng.choice(&self.stream.ids).copied();
        let (ms, seq) = live.unwrap_or(self.stream.last_id);
        match self.rng.u32(..40) {
            0 => (0, 0),
            1 => (u64::MAX, u64::MAX),
            2..5 => (ms, seq.wrapping_add(1)),
            5..8 => (ms.saturating_sub(1), seq),
            8..10 => self.stream.last_id,
            10..13 if let Some(group) = self.group => group.cursor,
            _ => (ms, seq),
        }
    }

    fn pending_id(&mut self) -> Id {
        let pending = self.group.and_then(|group| self.rng.choice(&group.pending));
        pending.copied().unwrap_or_else(|| self.id())
    }

    fn new_id(&mut self) -> String {
        let (ms, seq) = self.stream.last_id;
        let later = ms.saturating_add(self.rng.u64(1..4));
        match self.rng.u32(..1000) {
            0 => format!("{MAX}-{}", u64::MAX - self.rng.u64(..3)),
            1..20 => format!("{ms}-{MAX}"),
            20..60 => id_text(self.id()),
            60..200 if ms < FUTURE => id_text((FUTURE, 0)),
            200..450 => format!("{ms}-*"),
            450..550 => format!("{later}-*"),
            550..650 => later.to_string(),
            650..800 => id_text((ms, seq.saturating_add(self.rng.u64(1..3)))),
            _ => id_text((later, self.rng.u64(..3))),
        }
    }
}
