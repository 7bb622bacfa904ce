//! Figures as people read them. What was not measured is a dash.

use analyze::report::{Bound, Stalls, Totals};
use analyze::units;
pub use analyze::units::{bytes, whole_percent};

const UNKNOWN: &str = "-";

pub fn count(number: Option<u64>) -> String {
    let Some(digits) = number.map(|number| number.to_string()) else { return UNKNOWN.into() };
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Such as `1 launch` or `1,024 launches`.
pub fn counted(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", count(Some(number)), if number == 1 { one } else { many })
}

/// Such as `1 token` or `3.9 requests`.
pub fn amount(number: f64, noun: &str) -> String {
    let figure = if number >= 100.0 {
        count(Some(number.round() as u64))
    } else {
        format!("{}", (number * 10.0).round() / 10.0)
    };
    format!("{figure} {noun}{}", if figure == "1" { "" } else { "s" })
}

pub fn percent(share: Option<f64>) -> String {
    share.map_or(UNKNOWN.into(), units::percent)
}

/// For a share whose hundredths of a percent matter.
pub fn small_percent(share: f64) -> String {
    if share < 0.01 { format!("{:.2}%", (share * 100.0).max(0.01)) } else { units::percent(share) }
}

pub fn share(part: u64, whole: Option<u64>) -> Option<f64> {
    whole.filter(|&whole| whole > 0).map(|whole| part as f64 / whole as f64)
}

pub fn duration(nanoseconds: Option<u64>) -> String {
    nanoseconds.map_or(UNKNOWN.into(), units::duration)
}

pub fn precise(nanoseconds: Option<u64>) -> String {
    nanoseconds.map_or(UNKNOWN.into(), units::precise_duration)
}

/// An estimate is marked with a tilde.
pub fn marked(figure: String, is_estimate: bool) -> String {
    if is_estimate && figure != UNKNOWN { format!("~{figure}") } else { figure }
}

/// The heading of a column of shares of all kernels.
pub fn share_title(totals: &Totals) -> &'static str {
    if totals.shares_are_of_samples { "% of samples" } else { "% of kernel time" }
}

/// The peak that sets a floor. That of a collective has no bound.
pub fn peak_of(bound: Option<Bound>) -> &'static str {
    match bound {
        Some(Bound::Compute) => "peak FLOP/s",
        Some(_) => "DRAM bandwidth",
        None => "link bandwidth",
    }
}

/// The first name, and how many more there are.
pub fn first_of(names: &[String]) -> String {
    match names {
        [first, _, ..] => format!("{first} +{} more", names.len() - 1),
        _ => names.concat(),
    }
}

/// Such as `global memory 64%`.
pub fn waits_on(stalls: Option<&Stalls>) -> String {
    match stalls.and_then(analyze::dominant_stall) {
        Some((reason, share)) => format!("{} {}", analyze::plain_words(reason), whole_percent(share)),
        None if stalls.is_some_and(|stalls| !stalls.is_empty()) => "no stalls".into(),
        None => UNKNOWN.into(),
    }
}

/// For a part of a kernel, whose `exact` stalls may be only some of its `samples`: too few say nothing of the rest.
pub fn part_waits_on(exact: Option<&Stalls>, samples: Option<u64>) -> String {
    let known = exact.and_then(|stalls| share(stalls.values().sum(), samples)).unwrap_or(0.0);
    marked(waits_on(exact.filter(|_| known >= 0.5)), known < 1.0)
}

/// Such as `3.2 G`.
pub fn metric(amount: u64) -> String {
    let unit = [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|(size, _)| amount as f64 >= *size);
    unit.map_or(amount.to_string(), |(size, unit)| format!("{:.1} {unit}", amount as f64 / size))
}
