//! Times, counts and truth values as programs and spreadsheets spell them.

use std::num::NonZeroU64;

use analyze::Decimal;
use requests::ticks::Moment;

const BILLION: u64 = 1_000_000_000;
/// The year 2200. Later ones are in another unit, or are sums.
const LATEST_SECOND: u64 = 7_258_118_400;

/// Why a value cannot be used. The message goes on from the value itself.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum BadNumber {
    #[error("is missing")]
    Missing,
    #[error("is not a number")]
    Malformed,
    #[error("is negative")]
    Negative,
    #[error("is too large")]
    TooLarge,
    #[error("is not a count")]
    NotACount,
    #[error("is not in seconds since 1970")]
    NotATime,
    #[error("was rounded by a spreadsheet, so use the original file")]
    Rounded,
}

/// The mark before a number's fraction. The other one groups thousands.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum DecimalMark {
    #[default]
    Point,
    Comma,
}

impl DecimalMark {
    /// The mark that a clock time uses. Such a number is so large that a mark between thousands would appear twice.
    pub fn in_time(text: &str) -> Option<Self> {
        let last = text.bytes().rfind(|byte| b".,".contains(byte))?;
        let is_alone = text.bytes().filter(|&byte| byte == last).count() == 1;
        Some(if (last == b'.') == is_alone { Self::Point } else { Self::Comma })
    }
}

/// In billionths, for the usual number that needs no cleaning.
fn plain(text: &str) -> Option<u64> {
    Decimal::parse(text.as_bytes())?.truncated(9)?.try_into().ok()
}

/// The number as a program would write it. `None` if its thousands are not in groups of three.
pub(super) fn normalized(text: &str, mark: DecimalMark) -> Option<String> {
    let (decimal, other) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    let (whole, fraction) = text.split_once(decimal).map_or((text, None), |(whole, fraction)| (whole, Some(fraction)));
    let groups = || whole.split(|sign: char| sign == other || sign == '\'' || sign.is_whitespace());
    groups()
        .skip(1)
        .all(|group| group.len() == 3)
        .then(|| groups().chain(fraction.map(|_| ".")).chain(fraction).collect())
}

/// In billionths, cut after the ninth decimal. `None` if the text says that there is no value.
fn billionths(text: &str, mark: DecimalMark) -> Result<Option<u64>, BadNumber> {
    if let Some(value) = plain(text).filter(|_| mark == DecimalMark::Point) {
        return Ok(Some(value));
    }
    let text = text.trim();
    if ["", "nan", "none", "null", "n/a", "na", "<na>", "-"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(None);
    }
    let number = normalized(text, mark).and_then(|text| Decimal::parse(text.as_bytes()));
    match number.ok_or(BadNumber::Malformed)?.truncated(9) {
        Some(..0) => Err(BadNumber::Negative),
        value => value.and_then(|value| value.try_into().ok()).map(Some).ok_or(BadNumber::TooLarge),
    }
}

/// Seconds since 1970. Zero stands for a moment that never came.
pub(super) fn moment(text: &str) -> Result<Moment, BadNumber> {
    let time = match plain(text)
        .map_or_else(|| billionths(text, DecimalMark::in_time(text).unwrap_or_default()), |time| Ok(Some(time)))
    {
        Err(BadNumber::TooLarge) => u64::MAX,
        time => time?.unwrap_or(0),
    };
    // A spreadsheet shows a time as `1.77259E+09`, and saves what it shows. Only a round time can be one.
    let has_few_digits = |(mantissa, _): (&str, _)| mantissa.bytes().filter(u8::is_ascii_digit).count() <= 6;
    if time / BILLION >= LATEST_SECOND {
        Err(BadNumber::NotATime)
    } else if time >= BILLION && time.is_multiple_of(10_000) && text.split_once(['e', 'E']).is_some_and(has_few_digits)
    {
        Err(BadNumber::Rounded)
    } else {
        Ok(NonZeroU64::new(time))
    }
}

/// The same for a moment that must have come.
pub(super) fn required_moment(text: &str) -> Result<NonZeroU64, BadNumber> {
    moment(text)?.ok_or(BadNumber::Missing)
}

/// Times closer than this agree: floats and a spreadsheet's 15 digits lose less.
pub(super) const TOLERANCE: u64 = 1_000_000;

/// The coarsest step that a time may have been rounded to.
fn grain(time: NonZeroU64) -> u64 {
    let steps = [BILLION, BILLION / 10, BILLION / 100];
    steps.into_iter().find(|&step| time.get().is_multiple_of(step)).unwrap_or(TOLERANCE)
}

/// Two moments also count as the same if one is missing, or if one is the other after rounding.
pub(crate) fn is_same_moment(a: Moment, b: Moment) -> bool {
    a.zip(b).is_none_or(|(a, b)| a.get().abs_diff(b.get()) < grain(a).max(grain(b)))
}

/// Whether rounding explains why two times are not the `stated` time apart or, without that, are the same second.
pub(super) fn are_rounded(from: Moment, to: Moment, stated: Option<u64>) -> bool {
    let Some((from, to)) = from.zip(to) else { return false };
    let (apart, grain) = (to.get().saturating_sub(from.get()), grain(from).min(grain(to)));
    stated.map_or(apart == 0 && grain == BILLION, |stated| (TOLERANCE + 1..=grain).contains(&stated.abs_diff(apart)))
}

/// In nanoseconds.
pub(super) fn milliseconds(text: &str, mark: DecimalMark) -> Option<u64> {
    Some(billionths(text, mark).ok()?? / 1000)
}

pub(super) fn count(text: &str, mark: DecimalMark) -> Result<Option<u32>, BadNumber> {
    let whole = |value: u64| u32::try_from(value / BILLION).ok().filter(|_| value.is_multiple_of(BILLION));
    billionths(text, mark)?.map(|value| whole(value).ok_or(BadNumber::NotACount)).transpose()
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    let is_among = |words: &[&str]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let yes = is_among(&["true", "wahr", "vrai", "verdadero", "verdadeiro", "vero"]);
    let no = is_among(&["false", "falsch", "faux", "falso"]);
    (yes || no).then_some(yes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_keeps_every_digit_however_it_is_spelled() {
        let spellings = [
            "1772590530.0032263",
            "1772590530,0032263",
            "1,772,590,530.0032263",
            "1.772.590.530,0032263",
            "1\u{a0}772\u{a0}590\u{a0}530,0032263",
            "1.7725905300032263E+09",
            " 1772590530.003226300001",
        ];
        for text in spellings {
            assert_eq!(moment(text), Ok(NonZeroU64::new(1_772_590_530_003_226_300)), "{text}");
        }
        assert_eq!(["0.0", "", "NaN", "0e0"].map(moment), [Ok(None); 4]);
        for text in ["1772590530003", "1.77259E+09", "-1", "inf", "1e9999", "12,34,5", "1.2.3", "about 5", "."] {
            assert!(moment(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_count_follows_the_decimal_mark_of_its_file() {
        assert_eq!(
            [DecimalMark::Point, DecimalMark::Comma].map(|mark| count("1.000", mark)),
            [Ok(Some(1)), Ok(Some(1000))]
        );
        assert_eq!(
            [DecimalMark::Point, DecimalMark::Comma].map(|mark| count("1,500", mark).ok()),
            [Some(Some(1500)), None]
        );
    }
}
