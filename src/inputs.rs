//! What the reading commands share: their inputs, told apart by content, and how to read them.

use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use analyze::Options;
use analyze::query::{Reporter, Selectors, Source};
use analyze::threads::{in_parallel, try_in_parallel};
use anyhow::{Error, Result, bail};
use capture::{Damage, Span};
use clap::parser::ValueSource;
use clap::{Args, CommandFactory};
use collector::ThresholdsFile;
use names::Rules;

use crate::output::{self, flag_with, shell_word};
use crate::recording::{Variables, read_rules};

#[derive(clap::Args)]
pub struct Inputs {
    /// Captures, traces from other profilers, or folders of traces. Several inputs, such as one per rank or host, are
    /// merged
    #[arg(required = true, value_name = "INPUT")]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(clap::Args)]
pub struct Reading {
    /// A TOML file with custom rules for kernel names and call sites [env: PPING_RULES]
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// A TOML file with custom thresholds for findings; `pping thresholds` lists them [env: PPING_THRESHOLDS]
    #[arg(long, value_name = "FILE")]
    thresholds: Option<PathBuf>,
    /// Read the intact parts of a truncated or damaged capture
    #[arg(long)]
    salvage: bool,
    #[command(flatten)]
    pub selectors: Selectors,
}

impl Inputs {
    /// With the window and the options that the selectors ask for.
    pub fn open(&self) -> Result<(Reporter, Span, Options)> {
        let options = self.reading.options()?;
        let reporter = self.reading.open(&self.paths, &options.rules)?;
        let window = self.reading.selectors.window(&reporter)?;
        Ok((reporter, window, options))
    }

    /// The inputs and the flags that say how to read them, as words for a shell, so that another command can repeat
    /// them.
    pub fn as_typed(&self) -> String {
        let path = |path: &PathBuf| match path.as_os_str().as_bytes().starts_with(b"-") {
            true => shell_word(Path::new(".").join(path).as_os_str()),
            false => shell_word(path.as_os_str()),
        };
        let mut words: Vec<_> = self.paths.iter().map(path).collect();
        let (all, flags) = (crate::Cli::command().get_matches(), Reading::augment_args(clap::Command::new("")));
        let given = all.subcommand().map_or(&all, |(_, own)| own);
        for flag in flags.get_arguments() {
            let (id, name) = (flag.get_id().as_str(), flag.get_long().unwrap_or_default());
            if given.value_source(id) != Some(ValueSource::CommandLine) {
                continue;
            }
            for values in given.get_raw_occurrences(id).into_iter().flatten() {
                let value = Vec::from_iter(values).join(OsStr::new(","));
                words.push(if flag.get_action().takes_values() {
                    flag_with(name, &value)
                } else {
                    format!("--{name}")
                });
            }
        }
        words.join(" ")
    }
}

impl Reading {
    pub fn options(&self) -> Result<Options> {
        let rules = self.rules.clone().or_else(|| Variables::path("PPING_RULES"));
        let rules = rules.map_or_else(|| Ok(Rules::builtin()), |path| read_rules(&path))?;
        let own = self.thresholds.clone().or_else(|| Variables::path("PPING_THRESHOLDS"));
        let own = own.map(|path| ThresholdsFile::open(&path)).transpose().map_err(Error::msg)?;
        let thresholds = own.map(|(_, thresholds)| thresholds).unwrap_or_default();
        Ok(Options {
            rules,
            thresholds,
            selection: self.selectors.selection(),
            kernel: None,
            host: false,
            by_operator: false,
            exact_classes: false,
        })
    }

    pub fn open(&self, paths: &[PathBuf], rules: &Rules) -> Result<Reporter> {
        refuse_repeats(paths)?;
        formats::import::refuse_merged_beside_its_parts(paths)?;
        let spinner = output::spinner("importing");
        // Sources keep the order of `paths`, in which a folder of traces gives one for each.
        let (mut order, mut traces, mut recordings) = (Vec::new(), Vec::new(), formats::import::Recordings::default());
        let contents = try_in_parallel(paths, |path| match path.metadata().is_ok_and(|found| !found.is_dir()) {
            true => formats::import::read(path).map(|trace| vec![(path.to_owned(), trace)]),
            false => formats::import::read_folder(path),
        })?;
        // A file that is alone cannot be a copy of another.
        let may_have_copies = paths.len() > 1;
        let mut unread = Vec::new();
        for (path, found) in paths.iter().zip(contents) {
            if found.is_empty() {
                let capture = Source::capture(path, if self.salvage { Damage::Salvage } else { Damage::Refuse })?;
                unread.extend(formats::import::note_on_traces_in_capture(path));
                order.push((path.clone(), Some(capture)));
            }
            for (path, trace) in found {
                if may_have_copies {
                    recordings.add(&path, &trace);
                }
                order.push((path.clone(), None));
                traces.push((path, trace));
            }
        }
        refuse_repeats(&order.iter().map(|(path, _)| path.clone()).collect::<Vec<_>>())?;
        recordings.refuse_copies()?;
        formats::import::match_replays(&mut traces, rules);
        let imported = in_parallel(traces, |(path, trace)| (path.clone(), Source::imported(&path, trace, rules)));
        let mut imported: std::collections::HashMap<_, _> = imported.into_iter().collect();
        let sources =
            order.into_iter().filter_map(|(path, capture)| capture.or_else(|| imported.remove(&path))).collect();
        drop(spinner);
        unread.iter().for_each(|note| output::say(note));
        Ok(Reporter::new(sources))
    }
}

pub fn row_count(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "use a whole number of 1 or more")
}

/// The same input twice would double every figure.
fn refuse_repeats(inputs: &[PathBuf]) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    match inputs.iter().find(|path| path.canonicalize().is_ok_and(|real| !seen.insert(real))) {
        Some(repeated) => bail!("{} is given twice", repeated.display()),
        None => Ok(()),
    }
}
