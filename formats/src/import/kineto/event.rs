//! The fields of one trace event that an import uses.

use std::ops::Range;

use super::json::{Cursor, Raw, Stop};
use super::keys::{Keys, Position};
use crate::import::arguments;

/// Declares a struct of raw values, an enum that names its fields, and which keys fill each.
macro_rules! fields {
    ($name:ident, $which:ident { $($field:ident: $keys:pat,)* }) => {
        #[derive(Clone, Copy, Default)]
        pub struct $name<'a> {
            $(pub $field: Raw<'a>,)*
        }

        #[derive(Clone, Copy)]
        #[allow(non_camel_case_types)]
        enum $which {
            $($field,)*
        }

        impl $which {
            #[inline(always)]
            fn of(key: &[u8]) -> Option<Self> {
                match key {
                    $($keys => Some(Self::$field),)*
                    _ => None,
                }
            }
        }

        impl<'a> $name<'a> {
            #[inline]
            fn set(&mut self, which: $which, value: Raw<'a>) {
                match which {
                    $($which::$field => self.$field = value,)*
                }
            }
        }
    };
}

fields!(
    Head,
    HeadField {
        phase: b"ph",
        category: b"cat",
        name: b"name",
        pid: b"pid",
        tid: b"tid",
        time: b"ts",
        duration: b"dur",
    }
);

fields!(
    Args,
    ArgsField {
        name: b"name",
        correlation: b"correlation" | b"correlation_id",
        device: b"device" | b"Device Id",
        stream: b"stream",
        grid: b"grid",
        block: b"block",
        registers: b"registers per thread",
        shared_memory: b"shared memory",
        graph: b"graph id" | b"cuda_graph_id",
        graph_node: b"graph node id" | b"cuda_graph_node_id",
        bytes: b"bytes" | b"Bytes",
        device_type: b"Device Type",
        address: b"Addr",
        total_allocated: b"Total Allocated",
        // ROCm's, on a launch.
        kernel: b"kernel",
        // Proton's.
        call_stack: b"call_stack",
        // JAX's.
        kernel_details: b"kernel_details",
        copy_details: b"memcpy_details",
        memset_details: b"memset_details" | b"Memset_details",
        step_number: b"step_num",
        // The rest are written by `pping export`.
        process: b"process",
        thread: b"thread",
        domain: b"domain",
        step: b"pping_step",
        step_phase: b"phase",
        is_inferred: b"inferred",
        is_fresh: b"fresh",
        prefill_tokens: b"prefill_tokens",
        decode_tokens: b"decode_tokens",
        requests: b"requests",
        context: b"context_tokens",
        attended: b"attended",
        squared: b"squared",
        padded_tokens: b"padded_tokens",
    }
);

#[derive(Default)]
pub struct Event<'a> {
    pub head: Head<'a>,
    pub args: Args<'a>,
    /// The arguments that describe an operator, with their keys.
    pub of_operator: Vec<(&'a [u8], &'a [u8])>,
}

#[derive(Clone, Copy)]
enum Token {
    Head(HeadField),
    Args(ArgsField),
    OperatorKey,
    OperatorValue,
    EndOfEvent,
}

#[derive(Clone, Copy)]
enum KeyKind {
    Field(Token),
    Name,
    Args,
    CallStack,
    Other,
}

fn kind_in_head(key: &[u8]) -> KeyKind {
    match key {
        b"name" => KeyKind::Name,
        b"args" => KeyKind::Args,
        _ => HeadField::of(key).map_or(KeyKind::Other, |field| KeyKind::Field(Token::Head(field))),
    }
}

fn kind_in_args(key: &[u8]) -> KeyKind {
    match ArgsField::of(key) {
        Some(field) => KeyKind::Field(Token::Args(field)),
        None if arguments::is_wanted(key) => KeyKind::Field(Token::OperatorValue),
        None if key == b"Call stack" => KeyKind::CallStack,
        None => KeyKind::Other,
    }
}

/// Finds the fields of events. Another thread reads them.
#[derive(Default)]
pub struct Scanner {
    tokens: Vec<(Token, Range<u32>)>,
    head_keys: Keys<KeyKind>,
    args_keys: Keys<KeyKind>,
}

impl Scanner {
    /// Adds the next event whole, or not at all.
    pub fn scan_event(&mut self, cursor: &mut Cursor) -> Result<(), Stop> {
        let before = self.tokens.len();
        cursor.on_copy(|cursor| self.scan_fields(cursor)).inspect_err(|_| self.tokens.truncate(before))
    }

    #[inline(always)]
    fn scan_fields(&mut self, cursor: &mut Cursor) -> Result<(), Stop> {
        cursor.expect(b'{', "an object")?;
        let mut position = Position::AFTER_OPENING_BRACE;
        while let Some((kind, _)) = self.head_keys.next(cursor, &mut position, kind_in_head)? {
            let (token, value) = match kind {
                KeyKind::Field(token) => (token, cursor.value()?),
                KeyKind::Name => (Token::Head(HeadField::name), cursor.loose_string(ends_field, ends_name)?),
                KeyKind::Args if cursor.eat(b'{')? => {
                    self.scan_args(cursor)?;
                    continue;
                }
                _ => {
                    cursor.value()?;
                    continue;
                }
            };
            self.tokens.push((token, cursor.place(value.0)));
        }
        self.tokens.push((Token::EndOfEvent, 0..0));
        Ok(())
    }

    #[inline(always)]
    fn scan_args(&mut self, cursor: &mut Cursor) -> Result<(), Stop> {
        let mut position = Position::AFTER_OPENING_BRACE;
        while let Some((kind, key)) = self.args_keys.next(cursor, &mut position, kind_in_args)? {
            let is_loose = matches!(kind, KeyKind::CallStack);
            let value = if is_loose { cursor.loose_string(ends_argument, ends_argument) } else { cursor.value() }?;
            if let KeyKind::Field(token) = kind {
                if let Token::OperatorValue = token {
                    self.tokens.push((Token::OperatorKey, cursor.place(key)));
                }
                self.tokens.push((token, cursor.place(value.0)));
            }
        }
        Ok(())
    }

    /// The events since the last call.
    pub fn take(&mut self) -> Tokens {
        let room = Vec::with_capacity(self.tokens.capacity());
        Tokens(std::mem::replace(&mut self.tokens, room))
    }
}

/// Where the fields of many events lie in a piece of the file.
pub struct Tokens(Vec<(Token, Range<u32>)>);

impl Tokens {
    /// `bytes` are those in which the tokens were found.
    pub fn for_each_event<E>(&self, bytes: &[u8], mut visit: impl FnMut(&Event) -> Result<(), E>) -> Result<(), E> {
        let (mut event, mut key, mut has_args) = (Event::default(), &bytes[..0], false);
        for (token, place) in &self.0 {
            let value = &bytes[place.start as usize..place.end as usize];
            match *token {
                Token::Head(field) => event.head.set(field, Raw(value)),
                Token::Args(field) => {
                    event.args.set(field, Raw(value));
                    has_args = true;
                }
                Token::OperatorKey => key = value,
                Token::OperatorValue => event.of_operator.push((key, value)),
                Token::EndOfEvent => {
                    visit(&event)?;
                    event.head = Head::default();
                    event.of_operator.clear();
                    if std::mem::take(&mut has_args) {
                        event.args = Args::default();
                    }
                }
            }
        }
        Ok(())
    }
}

/// What follows `tokens`, if `rest` begins with them. White space may come before each.
fn after<'a>(rest: &'a [u8], tokens: &[&str]) -> Option<&'a [u8]> {
    tokens.iter().try_fold(rest, |rest, token| rest.trim_ascii_start().strip_prefix(token.as_bytes()))
}

/// torch.profiler always writes these three fields after the name. A name may hold one of them too.
fn ends_name(rest: &[u8]) -> bool {
    fn after_field<'a>(rest: &'a [u8], key: &str) -> Option<&'a [u8]> {
        let value = after(rest, &[",", key, ":"])?;
        Some(&value[value.iter().position(|&byte| byte == b',' || byte == b'}')?..])
    }
    ["\"pid\"", "\"tid\"", "\"ts\""].into_iter().try_fold(rest, after_field).is_some()
}

#[inline(always)]
fn precedes_pid(rest: &[u8]) -> bool {
    rest.starts_with(b", \"pid\":") || after(rest, &[",", "\"pid\"", ":"]).is_some()
}

/// Whether another field of an event follows, or the next event.
#[inline]
fn ends_field(rest: &[u8]) -> bool {
    const KEYS: [&str; 6] = ["\"ph\"", "\"cat\"", "\"tid\"", "\"ts\"", "\"dur\"", "\"args\""];
    precedes_pid(rest)
        || KEYS.iter().any(|key| after(rest, &[",", key, ":"]).is_some())
        || after(rest, &["}", ",", "{"]).is_some()
}

/// Whether the event's end follows, or another of torch.profiler's arguments, whose names begin with a capital.
fn ends_argument(rest: &[u8]) -> bool {
    let key = after(rest, &[",", "\""]);
    [",", "]"].iter().any(|next| after(rest, &["}", "}", next]).is_some())
        || key.is_some_and(|key| key.first().is_some_and(u8::is_ascii_uppercase))
}
