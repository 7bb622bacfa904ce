//! Finds the keys of objects that resemble each other, mostly without parsing them.
//!
//! The text between two values, such as `, "pid": `, is nearly always one that has followed the same key before. One
//! comparison then replaces the search for its quotes and the look-up of the key.

use std::ops::Range;

use foldhash::HashMap;

use super::json::{Cursor, Stop};

const MAX_TEXT_BYTES: usize = 32;
const MAX_TEXTS: usize = 4096;
const FOLLOWERS: usize = 4;

/// Where in an object the cursor stands: an index into the texts, that of the one before the latest value.
#[derive(Clone, Copy)]
pub struct Position(u16);

impl Position {
    pub const AFTER_OPENING_BRACE: Self = Self(0);
    const AFTER_UNKNOWN_KEY: Self = Self(1);
}

/// What lies between a value or an opening brace, and the next value or the object's end.
#[derive(Clone)]
struct Text<K> {
    bytes: [u128; 2],
    mask: [u128; 2],
    length: usize,
    /// The kind of its key, and the key's place in it. `None` if it ends the object.
    key: Option<(K, Range<usize>)>,
    /// The texts that came next, the latest first.
    followers: [Position; FOLLOWERS],
}

/// `K` is what the caller wants to know about a key.
pub struct Keys<K> {
    texts: Vec<Text<K>>,
    by_bytes: HashMap<Box<[u8]>, Position>,
}

impl<K: Copy> Default for Keys<K> {
    fn default() -> Self {
        let followers = [Position::AFTER_UNKNOWN_KEY; FOLLOWERS];
        let never_equal = Text { bytes: [1; 2], mask: [0; 2], length: 0, key: None, followers };
        Self { texts: vec![never_equal; 2], by_bytes: HashMap::default() }
    }
}

impl<K: Copy> Keys<K> {
    /// Moves to the next value, and returns its key. At the object's end it moves past that, and returns `None`.
    #[inline(always)]
    pub fn next<'a>(
        &mut self,
        cursor: &mut Cursor<'a>,
        position: &mut Position,
        kind_of: fn(&[u8]) -> K,
    ) -> Result<Option<Key<'a, K>>, Stop> {
        if let Some(ahead) = cursor.rest().first_chunk() {
            let [low, high] = words(ahead);
            for &follower in &self.texts[usize::from(position.0)].followers {
                let Text { bytes, mask, length, key, .. } = &self.texts[usize::from(follower.0)];
                if low & mask[0] == bytes[0] && high & mask[1] == bytes[1] {
                    cursor.skip(*length);
                    *position = follower;
                    return Ok(key.clone().map(|(kind, place)| (kind, &ahead[place])));
                }
            }
        }
        let (found, key) = cursor.on_copy(|copy| self.parse(copy, *position, kind_of))?;
        *position = found;
        Ok(key)
    }

    #[cold]
    fn parse<'a>(
        &mut self,
        cursor: &mut Cursor<'a>,
        position: Position,
        kind_of: fn(&[u8]) -> K,
    ) -> Result<(Position, Option<Key<'a, K>>), Stop> {
        let (ahead, start) = (cursor.rest(), cursor.place(cursor.rest()).start);
        let key = cursor.next_key(position.0 == Position::AFTER_OPENING_BRACE.0)?.map(|key| (kind_of(key), key));
        if key.is_some() {
            cursor.peek()?;
        }
        let text = &ahead[..ahead.len() - cursor.rest().len()];
        let found = match self.by_bytes.get(text) {
            Some(&known) => known,
            None if text.len() > MAX_TEXT_BYTES || self.texts.len() >= MAX_TEXTS => {
                return Ok((Position::AFTER_UNKNOWN_KEY, key));
            }
            None => {
                let (mut bytes, mut mask) = ([0; MAX_TEXT_BYTES], [0; MAX_TEXT_BYTES]);
                bytes[..text.len()].copy_from_slice(text);
                mask[..text.len()].fill(u8::MAX);
                let place = |key: &[u8]| {
                    let from = (cursor.place(key).start - start) as usize;
                    from..from + key.len()
                };
                let (key, new) = (key.map(|(kind, key)| (kind, place(key))), Position(self.texts.len() as u16));
                let followers = [Position::AFTER_UNKNOWN_KEY; FOLLOWERS];
                self.texts.push(Text { bytes: words(&bytes), mask: words(&mask), length: text.len(), key, followers });
                self.by_bytes.insert(text.into(), new);
                new
            }
        };
        let followers = &mut self.texts[usize::from(position.0)].followers;
        followers.rotate_right(1);
        followers[0] = found;
        Ok((found, key))
    }
}

type Key<'a, K> = (K, &'a [u8]);

#[inline(always)]
fn words(bytes: &[u8; MAX_TEXT_BYTES]) -> [u128; 2] {
    let halves = bytes.as_chunks().0;
    [u128::from_ne_bytes(halves[0]), u128::from_ne_bytes(halves[1])]
}
