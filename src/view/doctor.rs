//! The doctor's checks, each with its fix.

use anstyle::{AnsiColor, Style};
use checks::{Diagnosis, Status};

use crate::output::printable;

pub fn page(diagnosis: &Diagnosis, width: usize) -> String {
    let indent = " ".repeat(33);
    let wrapping = textwrap::Options::new(width.max(100) - indent.len())
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let wrapped = |text: &str| textwrap::wrap(&printable(text), &wrapping).join(&format!("\n{indent}"));
    let mut page = String::new();
    if diagnosis.simulated {
        page += "SIMULATED: this describes the stand-in driver, not a GPU.\n\n";
    }
    for check in &diagnosis.checks {
        let (style, status) = look(check.status);
        // A check that only points to another takes one line.
        let (found, fix) = match check.fix.as_deref() {
            Some(other) if other.starts_with("see ") => (format!("{}; {other}", check.found), None),
            fix => (check.found.clone(), fix),
        };
        page += &format!("{style}{status:<10}{style:#}{:<23}{}\n", check.id, wrapped(&found));
        for (lead, text) in [("Fix", fix), ("Still works", check.still_works)] {
            page.extend(text.map(|text| format!("{indent}{}\n", wrapped(&format!("{lead}: {text}")))));
        }
    }
    let meaning = match diagnosis.status {
        Status::Ok => "Next: pping run -- python serve.py",
        Status::Degraded => "Profiling works, with the limits above.",
        Status::Failed => "Nothing can be profiled until the failed checks are fixed. `pping demo` needs no GPU.",
    };
    let (style, status) = look(diagnosis.status);
    page + &format!("\nStatus: {style}{status}{style:#}. {meaning}\n")
}

fn look(status: Status) -> (Style, &'static str) {
    match status {
        Status::Ok => (AnsiColor::Green.on_default(), "ok"),
        Status::Degraded => (AnsiColor::Yellow.on_default().bold(), "degraded"),
        Status::Failed => (AnsiColor::Red.on_default().bold(), "failed"),
    }
}
