//! JSON, read a value at a time from a stream of any length.
//!
//! serde_json would refuse what torch.profiler is known to write: invalid UTF-8, control characters, quotes and
//! stray backslashes in names, `inf` and `nan`, and missing values.

use std::io::{ErrorKind, Read};
use std::ops::Range;

use crate::import::Problem;

const CHUNK_BYTES: usize = 1 << 20;
const MAX_VALUE_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 128;
/// The end of a string with unescaped quotes is looked for this far. So much is at hand for every value.
const MAX_LOOSE_BYTES: usize = 64 << 10;

pub enum Stop {
    /// The bytes at hand end inside the value.
    Incomplete,
    Expected(&'static str),
    Problem(Box<Problem>),
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Problem(Box::new(problem))
    }
}

pub struct Stream<R> {
    source: R,
    buffer: Vec<u8>,
    /// Where the unread bytes of the buffer begin, and the bytes and lines that came before the buffer.
    at: usize,
    offset: u64,
    lines: u64,
    /// The compressed stream lacks its end.
    pub is_cut_off: bool,
    has_ended: bool,
}

impl<R: Read> Stream<R> {
    pub fn new(source: R) -> Self {
        Self { source, buffer: Vec::new(), at: 0, offset: 0, lines: 0, is_cut_off: false, has_ended: false }
    }

    /// Runs `parse`, and again with more bytes while it needs them. It must have no effect until it has all.
    /// `None` if the stream ends first.
    pub fn take<T>(&mut self, mut parse: impl FnMut(&mut Cursor) -> Result<T, Stop>) -> Result<Option<T>, Problem> {
        if self.runs_low() {
            self.refill()?;
        }
        loop {
            let mut cursor = Cursor { bytes: &self.buffer, at: self.at };
            let _ = cursor.peek();
            self.at = cursor.at;
            match parse(&mut cursor) {
                Ok(value) => {
                    self.at = cursor.at;
                    return Ok(Some(value));
                }
                Err(Stop::Problem(problem)) => return Err(*problem),
                Err(Stop::Expected(expected)) => {
                    let line = self.lines + newlines(&self.buffer[..cursor.at]) + 1;
                    return Err(Problem::Syntax { line, offset: self.offset + cursor.at as u64, expected });
                }
                Err(Stop::Incomplete) if self.refill()? => {}
                Err(Stop::Incomplete) => return Ok(None),
            }
        }
    }

    /// Runs `parse` as [`Self::take`] does, and again while it returns true and the bytes at hand last. Returns its
    /// last answer, and the bytes that [`Cursor::place`] has referred to.
    pub fn take_many(
        &mut self,
        mut parse: impl FnMut(&mut Cursor) -> Result<bool, Stop>,
    ) -> Result<Option<(bool, Vec<u8>)>, Problem> {
        let Some(mut goes_on) = self.take(&mut parse)? else { return Ok(None) };
        while goes_on && !self.runs_low() {
            let mut cursor = Cursor { bytes: &self.buffer, at: self.at };
            // The next call meets the same obstacle, and deals with it.
            let Ok(answer) = parse(&mut cursor) else { break };
            (goes_on, self.at) = (answer, cursor.at);
        }
        let mut unread = Vec::with_capacity(self.buffer.len() - self.at + CHUNK_BYTES);
        unread.extend_from_slice(&self.buffer[self.at..]);
        self.count_as_read();
        Ok(Some((goes_on, std::mem::replace(&mut self.buffer, unread))))
    }

    fn runs_low(&self) -> bool {
        self.buffer.len() - self.at < 2 * MAX_LOOSE_BYTES && !self.has_ended && !self.is_cut_off
    }

    /// Returns how many bytes the caller must take from the buffer's beginning.
    fn count_as_read(&mut self) -> usize {
        self.lines += newlines(&self.buffer[..self.at]);
        self.offset += self.at as u64;
        std::mem::take(&mut self.at)
    }

    /// Reads more bytes. Returns whether there were any.
    fn refill(&mut self) -> Result<bool, Problem> {
        let read = self.count_as_read();
        self.buffer.drain(..read);
        let kept = self.buffer.len();
        if kept >= MAX_VALUE_BYTES {
            return Err(Problem::TooLarge("a single event or value of over 64 MiB"));
        }
        if !self.is_cut_off && !self.has_ended {
            match self.source.by_ref().take(CHUNK_BYTES.max(kept) as u64).read_to_end(&mut self.buffer) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.is_cut_off = true,
                // Padding after the last member of a gzip file.
                Err(error) if error.kind() == ErrorKind::InvalidInput && error.to_string() == "invalid gzip header" => {
                    self.has_ended = true;
                }
                result => self.has_ended = result? == 0,
            }
        }
        Ok(self.buffer.len() > kept)
    }
}

fn newlines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    /// Where `part` lies among the bytes at hand.
    #[inline(always)]
    pub fn place(&self, part: &[u8]) -> Range<u32> {
        let from = (part.as_ptr().addr() - self.bytes.as_ptr().addr()) as u32;
        from..from + part.len() as u32
    }

    #[inline(always)]
    pub fn rest(&self) -> &'a [u8] {
        self.bytes.get(self.at..).unwrap_or_default()
    }

    #[inline(always)]
    pub fn skip(&mut self, count: usize) {
        self.at += count;
    }

    /// Runs `parse` on a copy. A cursor whose address no other function has seen can stay in registers.
    #[inline(always)]
    pub fn on_copy<T>(&mut self, parse: impl FnOnce(&mut Self) -> T) -> T {
        let mut copy = *self;
        let result = parse(&mut copy);
        self.at = copy.at;
        result
    }

    /// The next byte that is not white space.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<u8, Stop> {
        loop {
            let Some(&byte) = self.bytes.get(self.at) else { return Err(Stop::Incomplete) };
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return Ok(byte);
            }
            self.at += 1;
        }
    }

    #[inline(always)]
    pub fn eat(&mut self, byte: u8) -> Result<bool, Stop> {
        let is_next = self.peek()? == byte;
        self.at += usize::from(is_next);
        Ok(is_next)
    }

    #[inline(always)]
    pub fn expect(&mut self, byte: u8, what: &'static str) -> Result<(), Stop> {
        if self.eat(byte)? { Ok(()) } else { Err(Stop::Expected(what)) }
    }

    /// What is between the quotes, escapes and all.
    #[inline(always)]
    fn string(&mut self) -> Result<&'a [u8], Stop> {
        self.expect(b'"', "a name in quotes")?;
        let start = self.at;
        loop {
            let Some(rest) = self.bytes.get(self.at..) else { return Err(Stop::Incomplete) };
            let Some(found) = find_quote_or_backslash(rest) else { return Err(Stop::Incomplete) };
            self.at += found + 1;
            if rest[found] == b'"' {
                return Ok(&self.bytes[start..self.at - 1]);
            }
            self.at += 1;
        }
    }

    /// A value that may be a string with unescaped quotes: torch.profiler copies the names of Python frames as they are.
    /// Both tests are given what follows a quote. If the first refuses the string's first quote, the second finds its end.
    #[inline(always)]
    pub fn loose_string(&mut self, may_end: fn(&[u8]) -> bool, ends: fn(&[u8]) -> bool) -> Result<Raw<'a>, Stop> {
        let (first, start) = (self.peek()?, self.at);
        let strict = self.value();
        if first != b'"' || strict.is_ok() && (may_end(&self.bytes[self.at..]) || self.is_rest_of_object_valid()) {
            return strict;
        }
        self.on_copy(|copy| copy.find_loose_end(start, ends)).map_or(strict, Ok)
    }

    #[cold]
    fn find_loose_end(&mut self, start: usize, ends: fn(&[u8]) -> bool) -> Option<Raw<'a>> {
        let near = &self.bytes[start + 1..self.bytes.len().min(start + MAX_LOOSE_BYTES)];
        // A name never reaches into the next event, which begins with its phase of one letter.
        let is_event = |rest: &[u8]| {
            rest.strip_prefix(b"ph\":").is_some_and(|value| matches!(value.trim_ascii_start(), [b'"', _, b'"', ..]))
        };
        let quotes = memchr::memchr_iter(b'"', near).map(|at| start + at + 2);
        self.at = quotes.take_while(|&next| !is_event(&self.bytes[next..])).find(|&next| ends(&self.bytes[next..]))?;
        Some(Raw(&self.bytes[start..self.at]))
    }

    /// Call it after a member's value.
    fn is_rest_of_object_valid(self) -> bool {
        let mut ahead = self;
        let mut skip = || -> Result<bool, Stop> {
            while ahead.eat(b',')? {
                ahead.key()?;
                ahead.value()?;
            }
            Ok(ahead.eat(b'}')? && matches!(ahead.peek()?, b',' | b']' | b'}'))
        };
        skip().unwrap_or(false)
    }

    /// The first key of the object that comes next. The object stays unread.
    pub fn first_key(&self) -> Option<&'a [u8]> {
        let mut ahead = *self;
        ahead.expect(b'{', "an object").and_then(|()| ahead.key()).ok()
    }

    #[inline(always)]
    pub fn key(&mut self) -> Result<&'a [u8], Stop> {
        let key = self.string()?;
        self.expect(b':', "a colon").map(|()| key)
    }

    /// The next key of an object, or `None` once it has read the object's end.
    pub fn next_key(&mut self, is_first: bool) -> Result<Option<&'a [u8]>, Stop> {
        if !is_first && !self.eat(b',')? {
            return self.expect(b'}', "a comma or a closing brace").map(|()| None);
        }
        if self.eat(b'}')? { Ok(None) } else { self.key().map(Some) }
    }

    #[inline(always)]
    pub fn value(&mut self) -> Result<Raw<'a>, Stop> {
        let (first, start) = (self.peek()?, self.at);
        match first {
            b'"' => drop(self.string()?),
            b'{' | b'[' => self.on_copy(Self::skip_nested)?,
            _ => match self.bytes[start..].iter().position(|&byte| !IS_IN_WORD[usize::from(byte)]) {
                Some(length) => self.at += length,
                None => return Err(Stop::Incomplete),
            },
        }
        Ok(Raw(&self.bytes[start..self.at]))
    }

    fn skip_nested(&mut self) -> Result<(), Stop> {
        // One bit for each open bracket: whether it is a brace.
        let (mut depth, mut braces) = (0, 0u128);
        loop {
            match self.peek()? {
                b'"' => {
                    self.string()?;
                    continue;
                }
                b'{' | b'[' if depth == MAX_DEPTH => return Err(Problem::TooLarge("nesting over 128 deep").into()),
                byte @ (b'{' | b'[') => (depth, braces) = (depth + 1, braces << 1 | u128::from(byte == b'{')),
                byte @ (b'}' | b']') if (byte == b'}') != (braces & 1 == 1) => {
                    return Err(Stop::Expected("a bracket that matches the open one"));
                }
                b'}' | b']' => (depth, braces) = (depth - 1, braces >> 1),
                _ => {}
            }
            self.at += 1;
            if depth == 0 {
                return Ok(());
            }
        }
    }
}

/// By byte: whether it can be part of a number or of a word such as `null`.
const IS_IN_WORD: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0u8);
    while byte.is_ascii() {
        table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'+');
        byte += 1;
    }
    table
};

/// Most strings are too short to repay a call of `memchr`, so their first bytes are tested eight at a time.
#[inline(always)]
fn find_quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    for (index, word) in bytes.as_chunks::<8>().0.iter().take(3).enumerate() {
        // The lowest bit that this sets is in the first byte that equals `byte`.
        let marks = |byte: u8| {
            let differences = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
            differences.wrapping_sub(ONES) & !differences & (ONES << 7)
        };
        if let found @ 1.. = marks(b'"') | marks(b'\\') {
            return Some(8 * index + found.trailing_zeros() as usize / 8);
        }
    }
    memchr::memchr2(b'"', b'\\', bytes)
}

/// A value as the file spells it; empty if it is missing.
#[derive(Clone, Copy, Default)]
pub struct Raw<'a>(pub &'a [u8]);
