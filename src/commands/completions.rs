use std::process::ExitCode;

use anyhow::Result;
use capture::Phase;
use clap::builder::PossibleValuesParser;
use clap::{Arg, Command, ValueHint};
use clap_complete::Shell;

use crate::output;

/// Print a shell completion script for commands, flags and their values
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  source <(pping completions bash)\n  \
                        pping completions bash > ~/.local/share/bash-completion/completions/pping\n  \
                        pping completions zsh > ~/.zfunc/_pping\n  \
                        pping completions fish > ~/.config/fish/completions/pping.fish")]
pub struct Args {
    /// The shell that will use the script
    shell: Shell,
}

pub fn run(Args { shell }: Args, cli: Command) -> Result<ExitCode> {
    let visible = cli.get_subcommands().filter(|command| !command.is_hide_set());
    let mut offered = Command::new("pping").version(env!("CARGO_PKG_VERSION")).subcommands(visible.map(for_completion));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut offered, "pping", &mut script);
    let script = String::from_utf8(script)?;
    output::print(&match shell {
        // These two generators leave positional arguments to the shell's default, which is files.
        Shell::Bash => script + include_str!("completions/positionals.bash"),
        Shell::Fish => script + &fish_choices(&offered) + include_str!("completions/positionals.fish"),
        // With two colons, zsh takes all that follows the first path for paths, flags too.
        Shell::Zsh => script.replace("'*::paths ", "'*:paths "),
        _ => script,
    })?;
    Ok(ExitCode::SUCCESS)
}

/// A copy without what is hidden, which the generators would offer too.
fn for_completion(command: &Command) -> Command {
    Command::new(&*command.get_name().to_owned().leak())
        .about(command.get_about().cloned().unwrap_or_default())
        .args(command.get_arguments().filter(|arg| !arg.is_hide_set()).cloned().map(hinted))
        .disable_help_subcommand(true)
        .subcommands(command.get_subcommands().map(for_completion))
}

/// By the name that `--help` gives its value. A value that is no path and has no choices gets no suggestions.
fn hinted(arg: Arg) -> Arg {
    if !arg.get_action().takes_values() || !arg.get_possible_values().is_empty() {
        return arg;
    }
    let name = arg.get_value_names().and_then(<[_]>::first).map_or(String::new(), ToString::to_string);
    match name.as_str() {
        "DIR" | "CAPTURE" => arg.value_hint(ValueHint::DirPath),
        "FILE" => arg.value_hint(ValueHint::FilePath),
        "COMMAND" => arg.value_hint(ValueHint::CommandWithArguments),
        "ARGS" => arg.value_hint(ValueHint::AnyPath),
        "MODE" => arg.value_parser(["auto", "both", "sample", "trace"]),
        "PHASE,…" => arg.value_parser(Phase::NAMES.map(|(_, name)| name)),
        _ if name.contains('|') => {
            let choices = name.leak().split('|').filter(|choice| !choice.ends_with(":N"));
            arg.value_parser(PossibleValuesParser::new(choices))
        }
        _ if arg.get_value_hint() == ValueHint::Unknown => arg.value_hint(ValueHint::Other),
        _ => arg,
    }
}

fn fish_choices(cli: &Command) -> String {
    let mut lines = String::new();
    for command in cli.get_subcommands() {
        let outer = format!("__fish_pping_using_subcommand {}", command.get_name());
        let within = |inner| format!("{outer}; and __fish_seen_subcommand_from {inner}");
        let inner = command.get_subcommands().map(|inner| (within(inner.get_name()), inner));
        for (condition, command) in inner.chain([(outer.clone(), command)]) {
            for choice in command.get_positionals().flat_map(Arg::get_possible_values) {
                lines += &format!("complete -c pping -n \"{condition}\" -f -a {}\n", choice.get_name());
            }
        }
    }
    lines
}
