//! Times and durations as people type and read them.

use std::time::Duration;

use capture::{Definitions, Span};
use jiff::civil::{DateTime, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{SpanRelativeTo, Timestamp, ZonedDateTime};

use crate::Decimal;

/// Nanoseconds since 1970.
pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64)
}

/// The present time on the clock of the collector that writes a capture.
pub fn now_in(definitions: &Definitions) -> u64 {
    now().saturating_sub_signed(definitions.sessions.values().last().map_or(0, |session| session.wall_lead))
}

/// A time as it was typed. Most forms become an instant only together with the inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClockTime {
    Instant(u64),
    /// The day is worked out from the capture. Without an offset from UTC, the time is local.
    OfDay(Time, Option<Offset>),
    /// Nanoseconds after the inputs' origin, as on the ruler of the dashboard's timeline.
    AfterOrigin(i64),
    Step(StepName),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StepName {
    pub number: u32,
    pub rank: Option<u32>,
}

pub const DAY_NS: u64 = 86_400_000_000_000;
const TIME_FORMS: &str = "use a time such as 03:12, \"2026-03-01 03:12:30\" or 2026-03-01T03:12:30Z, seconds since 1970, \
                          an offset on the timeline such as 1500ms, or a step such as \"step 750\"";
const FILE_CLOCK: &str = " on the file's clock";

/// The latest occurrence of a time of day within `span`, or else the one nearest to it.
pub fn occurrence(time: Time, offset: Option<Offset>, span: Span) -> u64 {
    let last_day = zoned(span.to).date();
    // In another time zone, the date differs from the local one by up to two days.
    let days = (-3..=2).rev().filter_map(|days| last_day.checked_add(jiff::Span::new().days(days)).ok());
    let occurrences = days.filter_map(|day| instant_of(day.to_datetime(time), offset));
    occurrences.min_by_key(|&at| span.from.saturating_sub(at).max(at.saturating_sub(span.to))).unwrap_or(span.to)
}

fn instant_of(time: DateTime, offset: Option<Offset>) -> Option<u64> {
    nanoseconds(time.to_zoned_datetime(offset.map_or_else(TimeZone::system, TimeZone::fixed)).ok()?.timestamp())
}

fn nanoseconds(time: Timestamp) -> Option<u64> {
    time.as_nanosecond().try_into().ok()
}

fn zoned(time: u64) -> ZonedDateTime {
    Timestamp::from_nanosecond(time.into()).unwrap_or_default().to_zoned_datetime(TimeZone::system())
}

pub fn local_time(time: u64) -> String {
    spelled(time, "%Y-%m-%d %H:%M:%S %Z", FILE_CLOCK)
}

/// The date and the time to the microsecond.
pub fn precise_local_time(time: u64) -> String {
    spelled(time, "%Y-%m-%d %H:%M:%S%.6f %Z", FILE_CLOCK)
}

/// The time to the microsecond, without the date.
pub fn precise_time_of_day(time: u64) -> String {
    spelled(time, "%H:%M:%S%.6f %Z", "")
}

fn spelled(time: u64, format: &str, undated_suffix: &str) -> String {
    if !capture::is_dated(time) {
        return format!("{}.{:06} s{undated_suffix}", time / 1_000_000_000, time % 1_000_000_000 / 1000);
    }
    zoned(time).strftime(format).to_string()
}

/// Reads every form in which the commands and the dashboard print a time.
pub fn parse_clock_time(text: &str) -> Result<ClockTime, &'static str> {
    let text = text.trim();
    // A request's events are printed as offsets from its arrival.
    if let Some((time, later)) = text.rsplit_once(" +")
        && let (Ok(ClockTime::Instant(instant)), Some(later)) = (single_time(time.trim()), amount(later))
    {
        return Ok(ClockTime::Instant(instant.saturating_add_signed(later)));
    }
    single_time(text)
}

fn single_time(text: &str) -> Result<ClockTime, &'static str> {
    if let Some(instant) = text.strip_suffix(FILE_CLOCK).and_then(amount) {
        return instant.try_into().map(ClockTime::Instant).map_err(|_| TIME_FORMS);
    }
    let stated = || text.parse().ok().filter(|_| text.contains('-')).and_then(nanoseconds);
    (since_1970(text).or_else(stated).map(ClockTime::Instant))
        .or_else(|| amount(text).map(ClockTime::AfterOrigin))
        .or_else(|| step_name(text).map(ClockTime::Step))
        .map_or_else(|| civil_time(text), Ok)
}

/// Seconds with a fraction, or the nanoseconds that the report itself gives.
fn since_1970(text: &str) -> Option<u64> {
    let seconds = text.strip_prefix('@').unwrap_or(text);
    match seconds.find('.').unwrap_or(seconds.len()) {
        9 | 10 if !seconds.contains(['e', 'E']) => Decimal::parse(seconds.as_bytes())?.truncated(9)?.try_into().ok(),
        19 => text.parse().ok(),
        _ => None,
    }
}

/// The nanoseconds in a number with a unit, such as `1500ms` or `+0.85 s`.
fn amount(text: &str) -> Option<i64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let (scale, factor) = match &text[number.len()..] {
        "ns" => (0, 1),
        "us" | "µs" | "μs" => (3, 1),
        "ms" => (6, 1),
        "s" => (9, 1),
        "m" | "min" => (9, 60),
        "h" => (9, 3600),
        _ => return None,
    };
    Decimal::parse(number.trim().as_bytes())?.rounded(scale)?.checked_mul(factor)?.try_into().ok()
}

/// Such as `750`, `step 1,750 of rank 1`, or `decode 750` as on the timeline.
fn step_name(text: &str) -> Option<StepName> {
    let text = text.to_lowercase();
    let (step, rank) = text.split_once(" of rank ").map_or((&*text, None), |(step, rank)| (step, Some(rank)));
    let mut words = ["step"].into_iter().chain(capture::Phase::NAMES.map(|(_, name)| name));
    let number = words.find_map(|word| step.strip_prefix(word)).unwrap_or(step).trim_start_matches([' ', ':', '#']);
    let number = number.starts_with(|first: char| first.is_ascii_digit()).then(|| number.replace(',', ""))?;
    Some(StepName { number: number.parse().ok()?, rank: rank.map(str::parse).transpose().ok()? })
}

/// A date, a time of day or both, and perhaps a time zone after the time.
fn civil_time(text: &str) -> Result<ClockTime, &'static str> {
    let is_in_time = |character: char| character.is_ascii_digit() || [':', '.', ','].contains(&character);
    let zone = text.find(':').map_or("", |colon| text[colon..].trim_start_matches(is_in_time));
    let (time, zone) = (&text[..text.len() - zone.len()], zone.trim());
    let offset = |near: u64| (!zone.is_empty()).then(|| zone_offset(zone, near)).transpose();
    if let Some(dated) = time.parse::<DateTime>().ok().filter(|_| time.contains('-')) {
        let offset = offset(instant_of(dated, None).ok_or(TIME_FORMS)?)?;
        return instant_of(dated, offset).map(ClockTime::Instant).ok_or(TIME_FORMS);
    }
    let padded = format!("{}{time}", if time.find(':') == Some(1) { "0" } else { "" });
    let of_day = padded.parse().ok().filter(|_| time.contains(':')).ok_or(TIME_FORMS)?;
    Ok(ClockTime::OfDay(of_day, offset(now())?))
}

/// An abbreviation such as CST has several meanings, so only those of this machine's own time zone are known.
fn zone_offset(zone: &str, near: u64) -> Result<Offset, &'static str> {
    let numeric = zone.trim_start_matches("UTC").trim_start_matches("GMT").trim_start_matches('Z');
    let stated = format!("1970-01-01T00:00:00{}", if numeric.is_empty() { "Z" } else { numeric });
    if let Ok(midnight) = stated.parse::<Timestamp>() {
        let offset = i32::try_from(-midnight.as_second()).ok().and_then(|seconds| Offset::from_seconds(seconds).ok());
        return offset.ok_or(TIME_FORMS);
    }
    let mut seasons = (0..4).map(|quarter| zoned(near.saturating_add(quarter * 91 * DAY_NS)));
    let named = seasons.find(|time| time.strftime("%Z").to_string().eq_ignore_ascii_case(zone));
    named
        .map(|time| time.offset())
        .ok_or("pping does not know that time zone here. Give its offset, as in 03:12:30 +01:00")
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let duration =
        text.trim().parse::<jiff::Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = duration.ok().and_then(|duration| Duration::try_from(duration).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("use a duration above zero, such as 30s, 5m, 2h or 7d")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2026-03-01T03:12:30Z.
    const INSTANT: u64 = 1_772_334_750_000_000_000;

    #[test]
    fn printed_times_are_read_back() {
        for time in [INSTANT, INSTANT + 150 * DAY_NS, 1_500_000_000] {
            assert_eq!(parse_clock_time(&local_time(time)), Ok(ClockTime::Instant(time)));
            let later = format!("{} +1.5 ms", precise_local_time(time + 7000));
            assert_eq!(parse_clock_time(&later), Ok(ClockTime::Instant(time + 1_507_000)));
        }
        for text in ["2026-03-01 04:12:30 +01", "2026-03-01 08:42:30 +0530", "2026-02-28 19:12:30 UTC-08:00"] {
            assert_eq!(parse_clock_time(text), Ok(ClockTime::Instant(INSTANT)), "{text}");
        }
    }

    #[test]
    fn a_time_of_day_is_in_the_zone_that_it_states() {
        let span = Span { from: INSTANT - 1000, to: INSTANT + 1000 };
        for text in ["3:12:30 UTC", "03:12:30Z", "17:12:30 +14:00", "15:12:30.000-12:00"] {
            let Ok(ClockTime::OfDay(time, offset)) = parse_clock_time(text) else { panic!("{text}") };
            assert_eq!(occurrence(time, offset, span), INSTANT, "{text}");
        }
    }

    #[test]
    fn offsets_and_steps_are_read_and_the_rest_is_refused() {
        for text in ["1500ms", "+1.5 s", "1500000 µs", "0.025 min", "1500000000ns"] {
            assert_eq!(parse_clock_time(text), Ok(ClockTime::AfterOrigin(1_500_000_000)), "{text}");
        }
        for (text, rank) in
            [("1750", None), ("Step 1,750", None), ("decode 1750", None), ("step 1750 of rank 2", Some(2))]
        {
            assert_eq!(parse_clock_time(text), Ok(ClockTime::Step(StepName { number: 1750, rank })), "{text}");
        }
        for text in
            ["", "s", "1.5", "+5", "step", "step 1 of rank x", "1e40 h", "25:00", "03:12 XYZ", "03:12 +99", "é:é"]
        {
            assert!(parse_clock_time(text).is_err(), "{text}");
        }
    }
}
