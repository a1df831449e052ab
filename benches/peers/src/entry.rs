//! The standard entry: four pairs, each name and value behind a one-byte length.

const EVENTS: [&str; 8] =
    ["created", "paid", "packed", "shipped", "delivered", "returned", "refunded", "cancelled"];

/// Xorshift with a fixed seed, so that every run sees the same data.
pub struct Random(u64);

impl Default for Random {
    fn default() -> Self {
        Self(0x9e37_79b9_7f4a_7c15)
    }
}

impl Random {
    fn word(&mut self) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.word() % bound as u64) as usize
    }
}

/// Entries made ahead of time, so that making them is never measured.
pub struct Corpus {
    bytes: Vec<u8>,
    bounds: Vec<usize>,
}

impl Corpus {
    pub fn new(count: usize) -> Self {
        let mut random = Random::default();
        let mut bytes = Vec::with_capacity(count * 108);
        let mut bounds = vec![0];
        for i in 0..count {
            let order = (1_000_000 + i).to_string();
            let user = format!("user{:04}", random.below(10_000));
            let event = EVENTS[random.below(EVENTS.len())];
            let payload =
                format!("{:016x}{:016x}{:016x}", random.word(), random.word(), random.word());
            for part in ["order_id", &order, "user", &user, "event", event, "payload", &payload] {
                bytes.push(part.len() as u8);
                bytes.extend_from_slice(part.as_bytes());
            }
            bounds.push(bytes.len());
        }
        Self { bytes, bounds }
    }

    /// Entries of 4 KB. No value is longer than 255 bytes, so they have 16 fields.
    pub fn large(count: usize) -> Self {
        let (mut random, mut corpus) =
            (Random::default(), Self { bytes: Vec::new(), bounds: vec![0] });
        for _ in 0..count {
            for name in b'a'..b'a' + 16 {
                corpus.bytes.extend([1, name, 255]);
                corpus.bytes.extend((0..255).map(|_| b'0' + random.below(64) as u8));
            }
            corpus.bounds.push(corpus.bytes.len());
        }
        corpus
    }

    /// Entry `i`; wraps around at the end.
    pub fn get(&self, i: usize) -> &[u8] {
        let i = i % (self.bounds.len() - 1);
        &self.bytes[self.bounds[i]..self.bounds[i + 1]]
    }

    /// All entries, back to back.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Name, value, name, value, ...: for contenders that have fields.
pub fn parts(mut entry: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (&length, rest) = entry.split_first()?;
        let (part, rest) = rest.split_at(length.into());
        entry = rest;
        Some(part)
    })
}

/// Name and value, for contenders that take them in pairs.
pub fn fields(entry: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut parts = parts(entry);
    std::iter::from_fn(move || parts.next().zip(parts.next()))
}
