//! The dashboard as one file.

use std::collections::HashSet;
use std::path::PathBuf;

use analyze::query::{Source, local_time};
use anyhow::Result;
use dashboard::page::{Omissions, single_file};

use super::Job;
use crate::output;

pub(super) fn write(Job { destination, reporter, window, options, .. }: Job) -> Result<()> {
    // The file is for others, who need not know the folders, unless only those tell the inputs apart.
    let named = |parts: usize| {
        let name = |source: &Source| {
            let path = source.path();
            PathBuf::from_iter(path.iter().skip(path.iter().count().saturating_sub(parts)))
                .to_string_lossy()
                .into_owned()
        };
        reporter.sources().iter().map(name).collect::<Vec<_>>()
    };
    let names = named(1);
    let names = if HashSet::<&String>::from_iter(&names).len() == names.len() { names } else { named(2) };
    let spinner = output::spinner("reading");
    let (file, omissions) = single_file(&reporter, &names, window, &options)?;
    drop(spinner);

    let Omissions { kernels, requests, events, timeline_before } = omissions;
    let left_out = [
        (kernels > 0).then(|| format!("the details of the {kernels} kernels with the least time")),
        (requests > 0).then(|| format!("the details of the {requests} fastest requests")),
        timeline_before.map(|instant| format!("the timeline before {}", local_time(instant))),
        events.then(|| "some of the timeline's individual events".into()),
    ];
    for what in left_out.into_iter().flatten() {
        output::say(&format!(
            "the file's size limit leaves no room for {what}. Select a shorter time window, such as --last 10s, to keep more"
        ));
    }
    destination.write(|out| out.write_all(file.as_bytes()))
}
