//! The `pping` command. Results go to standard output, everything else to standard error.

mod capture_ranges;
mod children;
mod commands;
mod embedded;
mod heap;
mod inputs;
mod installation;
mod launching;
mod listening;
mod output;
mod pping_lang;
mod recording;
mod runtime_dir;
mod sampler_checks;
mod supervisor;
mod view;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// The wheel has it as a file too.
const GUIDE: &str = include_str!("../shim/pping_cupti/agent-guide.md");

/// An always-on profiler for CUDA programs. It shows which line of your code the GPU is waiting on, and why.
#[derive(Parser)]
#[command(name = "pping", version)]
#[command(after_help = "Examples:\n  pping demo\n  pping run -o capture -- python serve.py\n  \
                        pping report capture\n  pping help vllm\n  pping guide")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(commands::run::Args),
    Vllm(commands::vllm::Args),
    Collect(commands::collect::Args),
    Ctl(commands::ctl::Args),
    Report(commands::report::Args),
    Stats(commands::stats::Args),
    Query(commands::query::Args),
    Diff(commands::diff::Args),
    Export(commands::export::Args),
    Serve(commands::serve::Args),
    Top(commands::top::Args),
    Requests(commands::requests::Args),
    Cubin(commands::cubin::Args),
    Disassemble(commands::disassemble::Args),
    Doctor(commands::doctor::Args),
    Demo(commands::demo::Args),
    Selftest(commands::selftest::Args),
    /// Print a short guide for coding agents: from a slow server to a confirmed fix
    #[command(after_help = "Example:\n  pping guide >> AGENTS.md")]
    Guide,
    LibPath(commands::lib_path::Args),
    /// Print the JSON Schema of `pping report --json`
    #[command(after_help = "Example:\n  pping schema > report.schema.json")]
    Schema,
    /// Print the thresholds of the findings, as a file to edit and pass to --thresholds
    #[command(after_help = "Example:\n  pping thresholds > thresholds.toml\n  \
                            pping report capture --thresholds thresholds.toml")]
    Thresholds,
    Completions(commands::completions::Args),
    /// A child process of `doctor`, `demo`, `selftest` or a launcher
    #[command(hide = true)]
    Child {
        task: String,
    },
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    if matches!(command, Command::Report(_) | Command::Stats(_) | Command::Diff(_)) {
        heap::prepare_for_reading();
    }
    let outcome = match command {
        Command::Run(args) => commands::run::run(args),
        Command::Collect(args) => commands::collect::run(args),
        Command::Report(args) => commands::report::run(args),
        Command::Vllm(args) => commands::vllm::run(args),
        Command::Ctl(args) => commands::ctl::run(args),
        Command::Stats(args) => commands::stats::run(args),
        Command::Query(args) => commands::query::run(args),
        Command::Diff(args) => commands::diff::run(args),
        Command::Export(args) => commands::export::run(args),
        Command::Serve(args) => commands::serve::run(args),
        Command::Top(args) => commands::top::run(args),
        Command::Requests(args) => commands::requests::run(args),
        Command::Cubin(args) => commands::cubin::run(args),
        Command::Disassemble(args) => commands::disassemble::run(args),
        Command::Doctor(args) => commands::doctor::run(args),
        Command::Demo(args) => commands::demo::run(args),
        Command::Selftest(args) => commands::selftest::run(args),
        Command::Child { task } => Ok(checks::perform(&task)),
        Command::LibPath(args) => commands::lib_path::run(args),
        Command::Completions(args) => commands::completions::run(args, Cli::command()),
        Command::Guide => output::print(GUIDE).map(|()| ExitCode::SUCCESS),
        Command::Thresholds => output::print(analyze::Thresholds::DOCUMENTED).map(|()| ExitCode::SUCCESS),
        Command::Schema => output::print_json(&analyze::report::Report::json_schema()).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        // Our errors state their causes themselves.
        output::say(&error.to_string());
        ExitCode::from(2)
    })
}
