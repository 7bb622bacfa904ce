//! `pping selftest`: every experiment in turn, and an archive of the verdict with its evidence.

mod lab;
mod verdict;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
pub use lab::Lab;
pub use verdict::Verdict;

use self::verdict::Finding;
use crate::{Error, Machine, experiments};

pub struct Plan {
    /// The ids of the experiments to run; all of them if empty.
    pub only: Vec<String>,
    /// For each child process.
    pub time_limit: Duration,
    /// The injection library that only logs.
    pub probe: PathBuf,
    /// The `.tar.gz` to make, which must not exist.
    pub archive: PathBuf,
}

pub fn experiment_ids() -> impl Iterator<Item = &'static str> {
    experiments::ALL.iter().map(|experiment| experiment.id)
}

/// `progress` is told the number of experiments done, the number in all, and the title of the next.
pub fn self_test(machine: &Machine, plan: &Plan, progress: impl Fn(usize, usize, &str)) -> Result<Verdict, Error> {
    let evidence = machine.scratch.path().join("evidence");
    for folder in ["logs", "captures"].map(|name| evidence.join(name)) {
        std::fs::create_dir_all(&folder).map_err(Error::at(&folder))?;
    }
    // Made first, so that minutes of work are not lost to a directory that cannot be written.
    let archive = File::create_new(&plan.archive).map_err(Error::at(&plan.archive))?;

    let is_chosen = |id: &str| plan.only.is_empty() || plan.only.iter().any(|chosen| chosen == id);
    let chosen: Vec<_> = experiments::ALL.iter().filter(|experiment| is_chosen(experiment.id)).collect();
    let mut lab = Lab::new(machine, plan, &evidence);
    let cupti = lab.run("cupti", &crate::task::Task::Enable(Vec::new())).observed["cupti"].clone();
    let findings = chosen.iter().enumerate().map(|(done, experiment)| {
        progress(done, chosen.len(), experiment.title);
        Finding::conduct(experiment, &mut lab)
    });
    let findings = findings.collect();
    let verdict = Verdict::new(lab, cupti, findings);
    pack(&verdict, &evidence, archive, &plan.archive).map_err(Error::at(&plan.archive))?;
    Ok(verdict)
}

fn pack(verdict: &Verdict, evidence: &Path, archive: File, path: &Path) -> std::io::Result<()> {
    std::fs::write(evidence.join("verdict.json"), serde_json::to_string_pretty(verdict)? + "\n")?;
    std::fs::write(evidence.join("verdict.txt"), verdict.to_string())?;
    let mut tar = tar::Builder::new(GzEncoder::new(archive, Compression::default()));
    tar.append_dir_all(path.file_prefix().unwrap_or_default(), evidence)?;
    tar.into_inner()?.finish().map(drop)
}
