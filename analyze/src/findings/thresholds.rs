//! The thresholds of the findings. `thresholds.toml` is both their defaults and the list of those that exist.

use std::collections::BTreeMap;

use toml::Spanned;

const BUILT_IN: &str = include_str!("thresholds.toml");

type Sections = BTreeMap<Spanned<String>, BTreeMap<Spanned<String>, Spanned<f64>>>;

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct ThresholdsError {
    pub line: usize,
    pub problem: String,
}

#[derive(Clone, Debug)]
pub struct Thresholds(BTreeMap<String, BTreeMap<String, f64>>);

impl Default for Thresholds {
    fn default() -> Self {
        Self(toml::from_str(BUILT_IN).expect("the built-in thresholds are valid"))
    }
}

impl Thresholds {
    /// The built-in file, with its comments.
    pub const DOCUMENTED: &str = BUILT_IN;

    /// The defaults, with those that `text` sets replaced.
    pub fn with_overrides(text: &str) -> Result<Self, ThresholdsError> {
        let text = &text.trim_start_matches('\u{feff}').replace('\u{a0}', " ");
        let error = |at: usize, problem: String| ThresholdsError {
            line: text.bytes().take(at).filter(|&byte| byte == b'\n').count() + 1,
            problem,
        };
        let sections: Sections = toml::from_str(text).map_err(|cause| {
            error(
                cause.span().map_or(0, |span| span.start),
                format!("{}. Write `name = number` under a [section]", cause.message()),
            )
        })?;
        let mut thresholds = Self::default();
        for (section, values) in sections {
            let unknown = |name: &Spanned<String>, known: Vec<&String>| {
                error(name.span().start, format!("{:?} is unknown; the valid names are {known:?}", name.get_ref()))
            };
            let Some(known) = thresholds.0.get_mut(section.get_ref()) else {
                return Err(unknown(&section, thresholds.0.keys().collect()));
            };
            for (name, value) in values {
                let Some(slot) = known.get_mut(name.get_ref()) else {
                    return Err(unknown(&name, known.keys().collect()));
                };
                *slot = *value.get_ref();
                let is_share = name.get_ref().ends_with("_share") || name.get_ref().contains("theoretical");
                if !(0.0..=if is_share { 1.0 } else { f64::MAX }).contains(slot) {
                    let range = if is_share { "a share from 0 to 1" } else { "0 or more" };
                    return Err(error(value.span().start, format!("{} must be {range}", name.get_ref())));
                }
            }
        }
        Ok(thresholds)
    }

    /// For how long an engine must make no progress to count as stuck.
    pub fn hang_timeout_ns(&self) -> u64 {
        (self.get(crate::hangs::STUCK_STEP, "min_seconds").max(1.0) * 1e9) as u64
    }

    /// Panics for a name that the built-in file lacks.
    pub(crate) fn get(&self, section: &str, name: &str) -> f64 {
        self.0[section][name]
    }
}
