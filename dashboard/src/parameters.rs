//! Query parameters, read as the command line's flags so that both have one definition.

use analyze::Selection;
use analyze::query::{Reporter, Selectors};
use capture::Span;
use clap::Command;

use crate::ApiError;

const MAX_PARAMETERS: usize = 200;

/// Names, with dashes as in flags, and values.
#[derive(Clone)]
pub struct Parameters(pub Vec<(String, String)>);

impl Parameters {
    pub fn of(query: &str) -> Result<Self, ApiError> {
        let mut pairs = Vec::new();
        for text in query.split('&') {
            let Some((name, value)) = form_urlencoded::parse(text.as_bytes()).next() else { continue };
            let name = name.replace('_', "-");
            let value = if text.contains('=') { value.into_owned() } else { "true".into() };
            pairs.extend((!value.is_empty()).then_some((name, value)));
        }
        if pairs.len() > MAX_PARAMETERS {
            return Err(ApiError::BadRequest(format!("a request may have at most {MAX_PARAMETERS} parameters")));
        }
        Ok(Self(pairs))
    }

    pub fn parse<T: clap::Args>(&self) -> Result<T, ApiError> {
        let command = T::augment_args(Command::new("api").no_binary_name(true).disable_help_flag(true));
        let mut words = Vec::new();
        for (name, value) in &self.0 {
            let arg = command.get_arguments().find(|arg| arg.get_long() == Some(name));
            match (arg.ok_or_else(|| unknown(name, &command))?.get_action().takes_values(), value.as_str()) {
                (true, _) => words.push(format!("--{name}={value}")),
                (false, "true" | "1") => words.push(format!("--{name}")),
                (false, "false" | "0") => {}
                (false, _) => return Err(ApiError::BadRequest(format!("{name} is true or false, not {value:?}"))),
            }
        }
        command.try_get_matches_from(words).and_then(|matches| T::from_arg_matches(&matches)).map_err(|error| {
            let text = error.to_string();
            let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            ApiError::BadRequest(cause.replace("'--", "'").split_whitespace().collect::<Vec<_>>().join(" "))
        })
    }
}

fn unknown(name: &str, command: &Command) -> ApiError {
    let known: Vec<_> = command.get_arguments().filter_map(|arg| arg.get_long()).collect();
    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
    ApiError::BadRequest(format!("there is no parameter {name:?} here; this route takes {known}").replace('-', "_"))
}

/// What a request is about.
#[derive(Debug, Default, clap::Args)]
pub struct Subject {
    #[arg(long = "input", value_name = "INDEX,…", value_delimiter = ',')]
    inputs: Vec<usize>,
    /// Nanoseconds after the origin. What was recorded later is left out, so that a paused page keeps its figures.
    #[arg(long, value_name = "NANOSECONDS")]
    as_of: Option<i64>,
    #[command(flatten)]
    selectors: Selectors,
}

impl Subject {
    /// Narrows the reporter to the inputs that were asked for, brings it up to date, and returns their places.
    pub fn pick(&self, reporter: &mut Reporter) -> Result<Vec<usize>, ApiError> {
        reporter.pick(&[]);
        let count = reporter.sources().len();
        if let Some(absent) = self.inputs.iter().find(|&&place| place >= count) {
            return Err(ApiError::BadRequest(format!(
                "there is no input {absent}; {count} are served, counted from 0"
            )));
        }
        reporter.pick(&self.inputs);
        reporter.catch_up()?;
        Ok((0..count).filter(|place| self.inputs.is_empty() || self.inputs.contains(place)).collect())
    }

    pub fn window(&self, reporter: &Reporter) -> Result<Span, ApiError> {
        Ok(self.selectors.window_as_of(reporter, self.end(reporter), false)?)
    }

    /// The window of a timeline, which shows a step until the GPU has finished it.
    pub fn drawn_window(&self, reporter: &Reporter) -> Result<Span, ApiError> {
        Ok(self.selectors.window_as_of(reporter, self.end(reporter), true)?)
    }

    fn end(&self, reporter: &Reporter) -> Option<u64> {
        self.as_of.map(|offset| reporter.origin().saturating_add_signed(offset))
    }

    pub fn selection(&self) -> Selection {
        self.selectors.selection()
    }
}
