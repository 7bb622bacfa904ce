//! Writing to the terminal. A reader that has gone away is no error, and users' text never carries control codes.

use std::ffi::OsStr;
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::{Result, bail};
use indicatif::ProgressBar;
pub use names::{printable, quoted};

/// Prints a result, with its styles if standard output is a terminal.
pub fn print(text: &str) -> Result<()> {
    finish(anstream::stdout().lock().write_all(text.as_bytes()))
}

pub fn print_json(document: &impl serde::Serialize) -> Result<()> {
    let mut out = io::BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let written = serde_json::to_writer_pretty(&mut out, document).map_err(io::Error::from);
    finish(written.and_then(|()| out.write_all(b"\n")).and_then(|()| out.flush()))
}

/// Exactly, unless it is for a terminal.
pub fn print_data(parts: &[&str]) -> Result<()> {
    let mut out = io::stdout().lock();
    if out.is_terminal() {
        return print(&parts.concat().split('\n').map(printable).collect::<Vec<_>>().join("\n"));
    }
    finish(parts.iter().try_for_each(|part| out.write_all(part.as_bytes())).and_then(|()| out.flush()))
}

pub fn finish(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => bail!("standard output cannot be written: {error}"),
        _ => Ok(()),
    }
}

/// An argument that a shell reads back exactly, also if it has control codes or is not UTF-8.
pub fn shell_word(argument: &OsStr) -> String {
    match argument.to_str().filter(|text| !text.contains(names::is_unprintable)) {
        Some(text) => quoted(text),
        None => format!("$'{}'", argument.as_bytes().escape_ascii()),
    }
}

/// A flag and its value for a shell. After a space, a value that begins with a dash would be taken for a flag.
pub fn flag_with(name: &str, value: &OsStr) -> String {
    format!("--{name}{}{}", if value.as_bytes().starts_with(b"-") { '=' } else { ' ' }, shell_word(value))
}

/// One line on standard error.
pub fn say(text: &str) {
    print_aside(&format!("pping: {}\n", printable(text)));
}

/// Text that is no result, with its styles if standard error is a terminal.
pub fn print_aside(text: &str) {
    let _ = anstream::stderr().write_all(text.as_bytes());
}

/// Shown only on a terminal, and cleared when dropped.
pub fn spinner(message: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(message);
    spinner.enable_steady_tick(Duration::from_millis(120));
    spinner
}
