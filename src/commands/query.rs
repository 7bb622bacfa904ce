use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use formats::query::{Query, SqlError, schema};
use rustix::fs::Access;

use super::export::omissions;
use crate::inputs::Inputs;
use crate::view::query::{Format, RowWriter, explain};
use crate::{output, view};

const MEANINGS: &str = "\
    Times are nanoseconds; time_ns counts from 1970, and for GPU work it is the time of the launch. What is unknown \
    is NULL, and flags are 0 or 1. own_time_ns is a kernel's duration without its overlap with the kernel before it \
    on its stream, so use it for sums, as in SELECT module, sum(own_time_ns) FROM kernel_totals GROUP BY 1. module \
    has * for each layer number, as in `report --by module`. operator, shapes and operator_size name a row of \
    `report --by operator`. step and correlation count within one process, so join tables USING (pid, step) or USING \
    (pid, correlation); where processes share a pid, add host or rank. Large sorts use temporary files in TMPDIR, or \
    else in /var/tmp.";

const EXAMPLES: &str = r#"Examples:
  pping query capture --sql "SELECT label, module, own_time_ns FROM kernels ORDER BY 3 DESC LIMIT 5"
  pping query capture --phase decode --format json --sql "SELECT step, wall_ns FROM steps""#;

/// Answer a question about the inputs in SQL
#[derive(clap::Args)]
#[command(after_help = format!("{}\n{MEANINGS}\n\n{EXAMPLES}", tables_in_words()))]
pub struct Args {
    /// One SELECT statement, in SQLite's dialect
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    sql: String,
    /// Only `table` cuts long texts short; `json` is a list with one object per row
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    inputs: Inputs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let fail = |error: SqlError| {
        output::print_aside(&explain(&error, &args.sql, view::width(io::stderr())));
        Ok(ExitCode::from(2))
    };
    let query = match Query::new(&args.sql, &scratch_folder()) {
        Ok(query) => query,
        Err(error) => return fail(error),
    };
    crate::heap::keep_small();
    let (reporter, window, options) = args.inputs.open()?;
    if reporter.sources().iter().any(|source| source.definitions().is_simulated()) {
        output::say(view::SIMULATED);
    }
    omissions::startup(&reporter, &options.selection);
    let spinner = output::spinner("reading");
    let shown = spinner.downgrade();
    let notes = query.load(reporter, window, &options, move |rows| {
        if let Some(spinner) = shown.upgrade() {
            spinner.set_message(format!("running the statement: {:.1} million rows read", rows as f64 / 1e6));
        }
    })?;
    spinner.suspend(|| notes.iter().for_each(|note| output::say(note)));

    let out = io::BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let (mut writer, mut written) = (RowWriter::new(args.format, &query.columns, out), Ok(()));
    // It would draw over the rows, unless they go to a file.
    let is_for_file =
        rustix::fs::fstat(io::stdout()).is_ok_and(|file| rustix::fs::FileType::from_raw_mode(file.st_mode).is_file());
    let mut spinner = Some(spinner);
    let outcome = query.run(|row| {
        spinner.take_if(|_| !is_for_file);
        written = writer.add(row);
        written.is_ok()
    });
    drop(spinner);
    match outcome {
        Ok(()) => output::finish(written.and_then(|()| writer.finish())).map(|()| ExitCode::SUCCESS),
        Err(error) => fail(error),
    }
}

fn tables_in_words() -> String {
    let is_common = |column: &&str| schema().iter().all(|table| table.columns.contains(column));
    let common: Vec<_> = schema().iter().take(1).flat_map(|table| table.columns.clone()).filter(is_common).collect();
    let mut text = format!("Tables:\n  Every table has {}.\n", common.join(", "));
    for table in schema() {
        let own: Vec<_> = table.columns.iter().copied().filter(|column| !common.contains(column)).collect();
        text += &format!("\n  {}: {}.\n    {}\n", table.name, table.about, own.join(", "));
    }
    text
}

/// The user's choice, or else a folder on a disk: /tmp is often in memory.
fn scratch_folder() -> PathBuf {
    const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;
    let is_writable = |path: &PathBuf| path.is_dir() && rustix::fs::access(path, Access::WRITE_OK).is_ok();
    let is_in_memory = |path: &PathBuf| rustix::fs::statfs(path).is_ok_and(|system| system.f_type == TMPFS_MAGIC);
    let chosen =
        ["SQLITE_TMPDIR", "TMPDIR"].into_iter().filter_map(std::env::var_os).map(PathBuf::from).find(is_writable);
    let usual = ["/var/tmp", "/tmp", "."].into_iter().map(PathBuf::from).filter(is_writable);
    chosen.or_else(|| usual.min_by_key(is_in_memory)).unwrap_or_else(std::env::temp_dir)
}
