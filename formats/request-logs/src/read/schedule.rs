//! The scheduler's dumps: `{"request": {"<key>": {"add_tick": …}}}`, read one entry at a time.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use sorting::SortRows;

use super::decoded::Decoded;
use super::numbers::{self, BadNumber, DecimalMark};
use super::{FileReport, Kind, file_name, quoted};
use requests::ticks::Ticks;

const MAX_TOKEN_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 128;

pub(crate) struct Entry {
    pub key: Box<str>,
    pub ticks: Ticks,
    /// One of its values could not be read.
    pub is_damaged: bool,
}

pub(crate) struct Schedule {
    pub name: String,
    pub entries: Vec<Entry>,
    pub report: FileReport,
}

impl Schedule {
    pub fn read(path: &Path) -> Self {
        let mut entries = Vec::<Entry>::new();
        let report = FileReport::of(path, Kind::Schedule, |report| {
            let text = NumbersAsText { source: Decoded::open(path)?, state: State::Between, token_bytes: 0, depth: 0 };
            let mut json = serde_json::Deserializer::from_reader(BufReader::with_capacity(1 << 16, text));
            let has_requests = json.deserialize_map(Dump(Entries { entries: &mut entries, report }));
            match has_requests.and_then(|has_requests| json.end().map(|()| has_requests)) {
                Ok(true) => Ok(()),
                Ok(false) => Err("it has no member \"request\", so it is not a scheduler's dump".into()),
                Err(error) => {
                    // The column would be that of the text with its numbers quoted.
                    let cause = error.to_string();
                    let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
                    let cause = if error.is_eof() { "the file is cut off" } else { cause };
                    let last = entries.last().map(|entry| format!(", after the entry {}", quoted(&entry.key)));
                    Err(format!(
                        "line {}{}: not valid JSON of a dump: {cause}",
                        error.line().max(1),
                        last.unwrap_or_default()
                    ))
                }
            }
        });
        entries.sort_rows_by_key(|entry| entry.ticks.added);
        entries.shrink_to_fit();
        Self { name: file_name(path).into_owned(), entries, report }
    }

    /// The engine's pid, where the name is `vllm_schedule_<counter>_<pid>_<time>.json`.
    pub fn pid(&self) -> Option<u32> {
        let [_, _, _, pid, _] = self.name.split('_').collect::<Vec<_>>()[..] else { return None };
        pid.parse().ok()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Between,
    InNumber,
    InString,
    AfterBackslash,
}

/// Puts quotes around numbers, so that the parser hands over their digits and not a float. It also lets Python's `NaN`
/// pass, and drops the indentation.
struct NumbersAsText {
    source: Decoded,
    state: State,
    /// The parser keeps the string that it is in, and a byte for each open bracket.
    token_bytes: usize,
    depth: usize,
}

impl Read for NumbersAsText {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let mut written = 0;
        while written == 0 {
            let source = self.source.fill_buf()?;
            let mut rest = &source[..source.len().min(into.len() / 3)];
            let count = rest.len();
            while !rest.is_empty() {
                let (length, next) = self.state.run(rest);
                match (self.state, rest[0]) {
                    (State::Between, b'[' | b'{') => self.depth += 1,
                    (State::Between, b']' | b'}') => self.depth = self.depth.saturating_sub(1),
                    (State::Between, _) => self.token_bytes = 0,
                    _ => self.token_bytes += length,
                }
                if self.depth > MAX_DEPTH {
                    return Err(io::Error::other(
                        "it nests deeper than the limit of 128; flatten or remove that value",
                    ));
                } else if self.token_bytes > MAX_TOKEN_BYTES {
                    return Err(io::Error::other("a value is longer than the limit of 64 MiB; remove it"));
                }
                let is_indentation = self.state == State::Between && rest[0] == b' ';
                let kept = if is_indentation { 0 } else { length };
                into[written..][..kept].copy_from_slice(&rest[..kept]);
                written += kept;
                if (next == State::InNumber) != (self.state == State::InNumber) {
                    into[written] = b'"';
                    written += 1;
                }
                (rest, self.state) = (&rest[length..], next);
            }
            self.source.consume(count);
            if count == 0 {
                break;
            }
        }
        Ok(written)
    }
}

impl State {
    /// How many of the bytes, of which there is at least one, go together, and the state after them.
    fn run(self, bytes: &[u8]) -> (usize, Self) {
        let until = |ends: fn(&u8) -> bool| bytes.iter().position(ends);
        match (self, bytes[0]) {
            (Self::InString, _) => match memchr::memchr2(b'"', b'\\', bytes) {
                Some(at) => (at + 1, if bytes[at] == b'"' { Self::Between } else { Self::AfterBackslash }),
                None => (bytes.len(), self),
            },
            (Self::InNumber, _) => until(|byte| !byte.is_ascii_alphanumeric() && !b".+-".contains(byte))
                .map_or((bytes.len(), self), |at| (at, Self::Between)),
            (Self::AfterBackslash, _) | (_, b'"') => (1, Self::InString),
            (_, b'0'..=b'9' | b'-' | b'N' | b'I') => (0, Self::InNumber),
            (_, b' ') => (until(|&byte| byte != b' ').unwrap_or(bytes.len()), self),
            _ => (1, self),
        }
    }
}

/// Hands a string to a function without keeping it. A null is an empty string, and anything else a word for it.
struct WithText<F>(F);

impl<'de, T, F: FnOnce(&str) -> T> DeserializeSeed<'de> for WithText<F> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<T, D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de, T, F: FnOnce(&str) -> T> Visitor<'de> for WithText<F> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a number")
    }

    fn visit_str<E>(self, text: &str) -> Result<T, E> {
        Ok(self.0(text))
    }

    fn visit_unit<E>(self) -> Result<T, E> {
        Ok(self.0(""))
    }

    fn visit_bool<E>(self, value: bool) -> Result<T, E> {
        Ok(self.0(&value.to_string()))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<T, A::Error> {
        IgnoredAny.visit_seq(list).map(|_| self.0("[…]"))
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<T, A::Error> {
        IgnoredAny.visit_map(members).map(|_| self.0("{…}"))
    }
}

/// The top level. Its value is whether it has requests.
struct Dump<'a>(Entries<'a>);

impl<'de> Visitor<'de> for Dump<'_> {
    type Value = bool;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object with the member \"request\"")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<bool, A::Error> {
        let mut has_requests = false;
        while let Some(is_wanted) = members.next_key_seed(WithText(|name: &str| name == "request"))? {
            has_requests |= is_wanted;
            if is_wanted { members.next_value_seed(&mut self.0)? } else { _ = members.next_value::<IgnoredAny>()? }
        }
        Ok(has_requests)
    }
}

struct Entries<'a> {
    entries: &'a mut Vec<Entry>,
    report: &'a mut FileReport,
}

impl<'de> DeserializeSeed<'de> for &mut Entries<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for &mut Entries<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object with an entry for each request")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(key) = members.next_key_seed(WithText(|key: &str| Box::<str>::from(key.trim())))? {
            match members.next_value::<Fields>()? {
                Fields { is_known: true, ticks, problem } if !key.is_empty() => {
                    if let Some(problem) = &problem {
                        self.report.note(|| format!("entry {}: {problem}; it is left empty", quoted(&key)));
                    }
                    self.report.records += 1;
                    self.entries.push(Entry {
                        key,
                        ticks: ticks.without_early_lengths(),
                        is_damaged: problem.is_some(),
                    });
                }
                _ => self.report.drop_record(|| format!("entry {} has no id or no ticks", quoted(&key))),
            }
            self.report.check_size().map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Fields {
    is_known: bool,
    ticks: Ticks,
    problem: Option<String>,
}

impl<'de> de::Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a request's ticks")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_seq(list).map(|_| self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(field) =
            members.next_key_seed(WithText(|name: &str| FIELDS.iter().position(|&known| known == name)))?
        {
            self.is_known |= field.is_some();
            members.next_value_seed(WithText(|text: &str| {
                let Some(field) = field else { return };
                if let Err(cause) = set_field(&mut self.ticks, field, text, DecimalMark::Point) {
                    self.problem = Some(format!("{} {} {cause}", FIELDS[field], quoted(text)));
                }
            }))?;
        }
        Ok(self)
    }
}

/// They are columns of the enhanced table too.
pub(super) const FIELDS: [&str; 6] =
    ["add_tick", "schedule_tick", "prefill_done_tick", "finish_tick", "prompt_len", "output_len"];

/// `field` is a position in [`FIELDS`].
pub(super) fn set_field(ticks: &mut Ticks, field: usize, text: &str, mark: DecimalMark) -> Result<(), BadNumber> {
    let Ticks { added, scheduled, first_token, finished, prompt_tokens, output_tokens, .. } = ticks;
    match field {
        0..4 => *[added, scheduled, first_token, finished][field] = numbers::moment(text)?,
        _ => *[prompt_tokens, output_tokens][field - 4] = numbers::count(text, mark)?,
    }
    Ok(())
}
