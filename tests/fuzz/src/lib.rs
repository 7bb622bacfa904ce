//! Fuzz targets. Each takes any bytes, and may refuse them but not panic, hang or run out of memory.
//! `seeds.py` writes the inputs that they start from.

mod code;
mod engine;
mod imports;
mod logs;
mod stored;
mod typed;

use std::hint::black_box;

use analyze::Options;
use analyze::query::{Reporter, Source};
use capture::Span;
use formats::export::{Events, chrome};
use formats::nsys::stats;

pub type Target = fn(&[u8]);

pub const ALL: [(&str, Target); 15] = [
    ("ring", engine::ring),
    ("annotation", engine::annotation),
    ("capture", stored::capture),
    ("cubin", code::cubin),
    ("sass", code::sass),
    ("host", code::host),
    ("python-lines", code::python_lines),
    ("names", code::names),
    ("trace", imports::import),
    ("nsight", imports::import),
    ("logs", logs::texts),
    ("workbook", logs::workbook),
    ("options", typed::options),
    ("rules", typed::rules),
    ("thresholds", typed::thresholds),
];

/// An input that stands for several files or values has this between them.
const SEPARATOR: &[u8] = b"<|>";

fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let all = rest?;
        let end = all.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
        rest = end.map(|end| &all[end + SEPARATOR.len()..]);
        Some(&all[..end.unwrap_or(all.len())])
    })
}

fn options() -> Options {
    thread_local!(static PARSED_ONCE: Options = Options::default());
    PARSED_ONCE.with(Options::clone)
}

/// What `pping report`, `requests`, `stats` and `export` make of an input.
fn report(source: Source) {
    let (mut reporter, options) = (Reporter::new(vec![source]), options());
    if let Ok(report) = reporter.report(Span::ALL, &options) {
        black_box(serde_json::to_vec(&report).unwrap());
    }
    // A summary has another table for those who select by tokens.
    let _ = black_box(reporter.clone().for_comparison().report(Span::ALL, &options));
    let Ok(streams) = reporter.into_streams(Span::ALL, &options.selection) else { return };
    let _ = black_box(stats::tables(
        &stats::REPORTS.each_ref(),
        &streams,
        |table| table.csv() + &table.json(),
        &mut |_, _| (),
    ));
    if let Ok(mut events) = Events::survey(&streams, &options.rules) {
        let _ = events.add_requests(&streams, &options.rules);
        let _ = chrome::write(&events, &mut std::io::sink());
    }
}
