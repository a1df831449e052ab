//! A cluster's hash slots, by the rule of its specification.

use std::sync::LazyLock;

pub const SLOTS: usize = 16_384;

/// CRC-16/XMODEM.
fn crc(bytes: &[u8]) -> u16 {
    let shift = |crc: u16, _| (crc << 1) ^ if crc & 0x8000 == 0 { 0 } else { 0x1021 };
    bytes.iter().fold(0, |crc, byte| (0..8).fold(crc ^ (u16::from(*byte) << 8), shift))
}

pub fn slot_of(key: &[u8]) -> usize {
    let tag = key.iter().position(|byte| *byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        Some(&rest[..rest.iter().position(|byte| *byte == b'}')?]).filter(|tag| !tag.is_empty())
    });
    usize::from(crc(tag.unwrap_or(key))) % SLOTS
}

/// For each slot, a number whose digits lie in it.
static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut tags = vec![0; SLOTS];
    (0..110_000).for_each(|tag: u32| tags[slot_of(tag.to_string().as_bytes())] = tag);
    tags
});

/// A key in `slot` that starts with `prefix`, unless that has a hash tag of its own.
pub fn tagged(prefix: &[u8], slot: usize) -> Vec<u8> {
    [prefix, format!("{{{}}}", TAGS[slot]).as_bytes()].concat()
}

/// A key that starts with `key` and `suffix`, and lies in the same slot as `key`.
pub fn beside(key: &[u8], suffix: &str) -> Vec<u8> {
    let (stem, slot) = ([key, suffix.as_bytes()].concat(), slot_of(key));
    // A stray brace in the key keeps a tag from counting, so that only a search finds one.
    let searched = (0..1 << 20).map(|n: u32| [&stem, n.to_string().as_bytes()].concat());
    let mut candidates = [tagged(&stem, slot)].into_iter().chain(searched);
    candidates.find(|name| slot_of(name) == slot).unwrap_or_else(|| stem.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_lie_in_the_slots_that_they_are_made_for() {
        assert_eq!([&b"123456789"[..], b"a{123456789}{b}"].map(slot_of), [0x31c3; 2]);
        assert!((0..SLOTS).all(|slot| slot_of(&tagged(b"a", slot)) == slot));
        for key in [&b""[..], b"plain", b"{own}tag", b"{}empty", b"open{", b"close}"] {
            assert_eq!(slot_of(&beside(key, ":draft")), slot_of(key));
        }
    }
}
