//! `--old-from`, `--new-range` and the like: the shared selectors once more for each side, with the same parsers.

use analyze::Selection;
use analyze::query::{QueryError, Reporter, Selectors};
use capture::Span;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

/// A shared selector, and its twins for the old and the new side. The first three choose the window.
const TWINS: [(&str, [&str; 2]); 6] = [
    ("last", ["old-last", "new-last"]),
    ("from", ["old-from", "new-from"]),
    ("to", ["old-to", "new-to"]),
    ("range", ["old-range", "new-range"]),
    ("rank", ["old-rank", "new-rank"]),
    ("device", ["old-device", "new-device"]),
];

pub struct Sides(Box<[Side; 2]>);

struct Side {
    selectors: Selectors,
    has_window: bool,
    /// Flags and their values.
    typed: Vec<[String; 2]>,
}

impl Sides {
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|side| side.typed.is_empty())
    }

    pub fn as_typed(&self) -> [Vec<String>; 2] {
        self.0.each_ref().map(|side| side.typed.concat())
    }

    /// A side's own selector replaces the shared one.
    pub fn select(&self, side: usize, shared: &Selectors, inputs: &Reporter) -> Result<(Span, Selection), QueryError> {
        fn either<T>(own: Vec<T>, shared: Vec<T>) -> Vec<T> {
            if own.is_empty() { shared } else { own }
        }
        let Side { selectors, has_window, .. } = &self.0[side];
        let window = if *has_window { selectors } else { shared }.window(inputs)?;
        let (own, shared) = (selectors.selection(), shared.selection());
        let selection = Selection {
            ranges: either(own.ranges, shared.ranges),
            ranks: either(own.ranks, shared.ranks),
            devices: either(own.devices, shared.devices),
            ..shared
        };
        Ok((window, selection))
    }
}

fn shared_selectors() -> Command {
    Selectors::augment_args(Command::new("selectors").no_binary_name(true))
}

impl Args for Sides {
    fn augment_args(command: Command) -> Command {
        let shared = shared_selectors();
        let twin = |side: usize, (name, twins): (&str, [&'static str; 2])| {
            let original = shared.get_arguments().find(|arg| arg.get_id() == name)?;
            let twin = Arg::new(twins[side])
                .long(twins[side])
                .value_names(original.get_value_names()?.to_vec())
                .value_parser(original.get_value_parser().clone())
                .value_delimiter(original.get_value_delimiter())
                .action(original.get_action().clone())
                .help(format!("--{name} for the {} side only", &twins[side][..3]))
                .help_heading("Selectors for one side");
            Some(if name == "last" { twin.conflicts_with_all([TWINS[1].1[side], TWINS[2].1[side]]) } else { twin })
        };
        command.args([0, 1].into_iter().flat_map(|side| TWINS.map(|names| twin(side, names))).flatten())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Sides {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let side = |side: usize| -> Result<Side, clap::Error> {
            let (mut words, mut typed) = (Vec::new(), Vec::new());
            for (name, twins) in TWINS {
                for value in matches.get_raw(twins[side]).into_iter().flatten().map(|value| value.to_string_lossy()) {
                    words.push(format!("--{name}={value}"));
                    typed.push([format!("--{}", twins[side]), value.into_owned()]);
                }
            }
            let selectors = Selectors::from_arg_matches(&shared_selectors().try_get_matches_from(words)?)?;
            let has_window = TWINS[..3].iter().any(|(_, twins)| matches.contains_id(twins[side]));
            Ok(Side { selectors, has_window, typed })
        };
        Ok(Self(Box::new([side(0)?, side(1)?])))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|sides| *self = sides)
    }
}
