//! Which values of a flag are harmless.

use serde_json::Value;

use super::known::*;
use super::{PLACEHOLDER, clean_location};

const MAX_NAME_BYTES: usize = 96;
const MAX_WORD_BYTES: usize = 28;
/// A longer number may be a password, a card's or a telephone's, unless its flag names an amount.
const MAX_UNEXPLAINED_DIGITS: usize = 5;
/// They say nothing about a host, and the suggested `ncu` command would not start a server without them.
const GENERAL_ADDRESSES: [&str; 5] = ["0.0.0.0", "127.0.0.1", "localhost", "::", "::1"];

/// What a flag, a key in JSON or a variable is known to hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    Choice,
    Model,
    Settings,
    Amount,
    Unknown,
    /// Nothing of it stays, not even a number.
    Private,
}

impl Holds {
    /// `name` has no leading dashes. vLLM takes `--config.key` for a key of `--config`.
    pub fn of_flag(name: &str) -> Self {
        let mut path = name.split('.');
        let flag = normalized(path.next().unwrap_or_default());
        let outermost = match () {
            () if CONFIGS.has(&flag) => Self::Settings,
            () if is_switch_flag(&flag) => Self::Unknown,
            () if flag.len() > 1 && CREDENTIAL_FLAGS.has_start(&flag) => Self::Private,
            () => Self::of_name(&flag),
        };
        path.fold(outermost, |outer, key| match (outer, Self::of_key(key)) {
            (Self::Settings, inner) | (Self::Unknown | Self::Model, inner @ (Self::Amount | Self::Unknown)) => inner,
            _ => Self::Private,
        })
    }

    fn of_key(key: &str) -> Self {
        let key = normalized(key.trim_end_matches('+'));
        if INNER_CONFIGS.has(&key) { Self::Settings } else { Self::of_name(&key) }
    }

    fn of_name(name: &str) -> Self {
        let words: Vec<_> = name.split('-').collect();
        let last = words.last().copied().unwrap_or_default();
        let is_credential =
            |word: &&str| CREDENTIALS.has(word) || CREDENTIAL_ENDINGS.iter().any(|end| word.ends_with(end));
        // A model's tokens are no credentials: `--eos-token-id`, `--experts-per-token`.
        let is_of_model = |word: &&str| *word == "token" && (last == "id" || name.ends_with("per-token"));
        let is_suspect = words.iter().any(|word| is_credential(word) && !is_of_model(word));
        match () {
            () if CHOICES.has(name) => Self::Choice,
            () if MODELS.has(name) => Self::Model,
            () if AMOUNTS.has(last) && !(is_suspect && ["tokens", "seed", "num"].contains(&last)) => Self::Amount,
            () if is_suspect || TEXTS.has(last) => Self::Private,
            () if CHOICE_ENDINGS.has(last) => Self::Choice,
            () if ["max", "min", "num"].contains(&words[0]) || name.ends_with("token-id") => Self::Amount,
            () => Self::Unknown,
        }
    }

    /// What the words after its first value may be: only numbers come in lists.
    pub fn after_first(self) -> Self {
        if matches!(self, Self::Amount | Self::Private) { self } else { Self::Unknown }
    }

    /// `None` if nothing of the value may stay.
    pub fn clean(self, value: &str) -> Option<String> {
        let is_harmless = match self {
            Self::Private => false,
            _ if value.is_empty() || is_switch(value) || GENERAL_ADDRESSES.contains(&value) => true,
            Self::Settings if value.trim_start().starts_with('{') => {
                return Some(self.clean_json(serde_json::from_str(value).ok()?).to_string())
                    .filter(|json| json.starts_with('{'));
            }
            Self::Choice => value.split(',').all(|choice| is_name(choice.trim_start_matches(['+', '-']))),
            Self::Model => clean_location(value) == value && value.split("://").all(is_path),
            Self::Amount => value.split(',').all(is_number),
            Self::Settings | Self::Unknown => value.split(',').all(is_number) && is_short(value),
        };
        is_harmless.then(|| value.to_owned())
    }

    fn clean_json(self, value: Value) -> Value {
        let is_kept = |text: &str| self.clean(text).is_some_and(|clean| clean == text);
        match value {
            Value::Object(members) if self == Self::Settings && members.keys().all(|key| is_name(key)) => {
                let clean = |(key, value): (String, Value)| (key.clone(), Self::of_key(&key).clean_json(value));
                Value::Object(members.into_iter().map(clean).collect())
            }
            Value::Array(items) => items.into_iter().map(|item| self.clean_json(item)).collect(),
            Value::Null | Value::Bool(_) => value,
            Value::Number(ref number) if is_kept(&number.to_string()) => value,
            Value::String(ref text) if is_kept(text) => value,
            _ => PLACEHOLDER.into(),
        }
    }
}

/// In lower case, with `-` between its words, also where a capital began one.
pub fn normalized(name: &str) -> String {
    let (mut words, mut follows_lower_case) = (String::new(), false);
    for character in name.chars() {
        if follows_lower_case && character.is_ascii_uppercase() {
            words.push('-');
        }
        follows_lower_case = character.is_ascii_lowercase();
        words.push(if character == '_' { '-' } else { character.to_ascii_lowercase() });
    }
    words
}

/// Whether it is made of words, such as `all2all-backend` or `w8a8_fp8`, and not of random characters.
pub fn is_name(text: &str) -> bool {
    let is_word = |word: &str| {
        let numbers = word.split(|one: char| !one.is_ascii_digit()).filter(|digits| !digits.is_empty());
        word.len() <= MAX_WORD_BYTES && word.bytes().all(|byte| byte.is_ascii_alphanumeric()) && numbers.count() <= 2
    };
    (1..=MAX_NAME_BYTES).contains(&text.len()) && text.split(['-', '_', '.', '+']).all(is_word)
}

pub fn is_in_path(character: char) -> bool {
    character.is_alphanumeric() || "/._-+~".contains(character)
}

pub fn is_path(text: &str) -> bool {
    !text.is_empty() && !text.starts_with('-') && text.chars().all(is_in_path)
}

pub fn is_switch_flag(name: &str) -> bool {
    name.split_once(['-', '_']).is_some_and(|(first, _)| SWITCH_STARTS.has(first))
}

fn is_switch(text: &str) -> bool {
    ["true", "false", "on", "off", "auto", "none"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Such as `-1`, `0.9`, `1e-5`, `32k` or `4GiB`.
pub fn is_number(text: &str) -> bool {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = text[number.len()..].to_ascii_lowercase();
    let is_unit =
        matches!(unit.trim_start_matches(['k', 'm', 'g', 't']), "" | "b" | "i" | "ib" | "s") && unit.len() <= 3;
    is_unit && number.ends_with(|last: char| last.is_ascii_digit()) && number.parse::<f64>().is_ok()
}

/// Round numbers and powers of two count as short.
fn is_short(numbers: &str) -> bool {
    let digits = |number: &str| match number.parse::<u64>() {
        Ok(whole) if whole.is_power_of_two() => 0,
        _ => number.replace(|one: char| !one.is_ascii_digit(), "").trim_matches('0').len(),
    };
    // A list of GPUs has many single digits.
    numbers.split(',').map(digits).filter(|&count| count > 1).sum::<usize>() <= MAX_UNEXPLAINED_DIGITS
}
