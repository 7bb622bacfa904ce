//! A folder of traces, as the engines write them: one for each rank and stage, among other files and copies.

use std::path::{Path, PathBuf};

use analyze::threads::try_in_parallel;
use capture::{Note, Trace};
use foldhash::HashSet;

use super::{EXPORTED_BY, ImportError, Problem, Recordings, graphs, read};

/// Where one recording is there in several forms, the first is read.
const ENDINGS: [&str; 5] = [".json", ".json.gz", ".sqlite", ".sqlite3", ".nsys-rep"];
/// Files that are not read. Where there is nothing else, the error about one of them says what to do.
const REFUSED_ENDINGS: [&str; 9] = [
    ".xplane.pb",
    ".hatchet",
    ".ncu-rep",
    ".pftrace",
    "_results.db",
    "_kernel_trace.csv",
    ".json.zst",
    ".json.xz",
    ".sqlite.xz",
];
/// JAX writes to `plugins/profile/DATE` below the folder that it is given.
const MAX_DEPTH: usize = 4;
/// Where vLLM and SGLang write the traces of their graphs' capture.
const CAPTURE_FOLDERS: [&str; 2] = ["capture_traces", "graph_capture_profile"];
const MAX_FOLDERS: usize = 1024;
const NAMED_IN_NOTE: usize = 3;

/// Its traces, by name. If it has none of its own, those of the nearest folders below it. Empty for a capture.
pub fn read_folder(root: &Path) -> Result<Vec<(PathBuf, Trace)>, ImportError> {
    let (mut folders, mut refusal) = (vec![root.to_owned()], None);
    for depth in 0..=MAX_DEPTH {
        folders.retain(|folder| folder.is_dir() && !folder.join("capture.json").exists());
        folders.truncate(MAX_FOLDERS);
        let (below, mut files): (Vec<_>, Vec<_>) = entries(&folders)?.into_iter().partition(|path| path.is_dir());
        files.retain(|path| path.is_file());
        let refused = files.iter().find(|path| REFUSED_ENDINGS.iter().any(|ending| name(path).ends_with(ending)));
        refusal = refusal.or_else(|| read(refused?).err());
        // A folder that was given by mistake may hold thousands of JSON files.
        files.retain(|path| if depth == 0 { stem(path).is_some() } else { is_named_as_trace(path) });
        let mut traces = read_all(&files, &mut refusal)?;
        if traces.iter().any(|(_, trace)| graphs::replays_graphs(&trace.events)) {
            traces.extend(read_captures(&below)?);
        }
        if !traces.is_empty() {
            return Ok(traces);
        }
        folders = below;
    }
    refusal.map_or(Ok(Vec::new()), Err)
}

/// A folder that is a capture is read as nothing else. This names the traces that lie in it, if there are any.
pub fn note_on_traces_in_capture(root: &Path) -> Option<String> {
    let files = entries(&[root.to_owned()]).ok()?.into_iter().filter(|path| is_named_as_trace(path));
    let names = Vec::from_iter(files.map(|path| name(&path)));
    let (root, listed) = (root.display(), listed(&names));
    (!names.is_empty()).then(|| {
        format!("{root} is a capture, so the traces in it are not read: {listed}. Give them by name to read them")
    })
}

fn is_named_as_trace(path: &Path) -> bool {
    stem(path).is_some_and(|(stem, place)| place > 0 || stem.contains("trace"))
}

fn listed(names: &[String]) -> String {
    let (shown, rest) = names.split_at(names.len().min(NAMED_IN_NOTE));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    shown.join(", ") + &more
}

/// There can be one for each rank and size of graph, so only their definitions are kept.
fn read_captures(folders: &[PathBuf]) -> Result<Vec<(PathBuf, Trace)>, ImportError> {
    let folders: Vec<_> = folders.iter().filter(|folder| CAPTURE_FOLDERS.contains(&&*name(folder))).cloned().collect();
    let files = entries(&folders)?.into_iter().filter(|path| path.is_file() && stem(path).is_some());
    let captures = try_in_parallel(files, |path| match read(&path) {
        Ok(trace) if graphs::only_captures(&trace) => Ok(Some((path, Trace { events: Default::default(), ..trace }))),
        Ok(_) | Err(ImportError { problem: Problem::Foreign(_) | Problem::OtherTool(_), .. }) => Ok(None),
        Err(error) => Err(error),
    })?;
    Ok(captures.into_iter().flatten().collect())
}

/// A shell's `*.json.gz` takes SGLang's merged file together with the files that it was made of.
pub fn refuse_merged_beside_its_parts(paths: &[PathBuf]) -> Result<(), ImportError> {
    let repeated = paths.iter().find_map(|whole| Some((whole, part_of(whole, paths)?)));
    repeated.map_or(Ok(()), |(whole, part)| {
        Err(ImportError { path: whole.clone(), problem: Problem::Repeats(part.display().to_string()) })
    })
}

fn entries(folders: &[PathBuf]) -> Result<Vec<PathBuf>, ImportError> {
    let mut paths = Vec::new();
    for folder in folders {
        let failed = |error: std::io::Error| ImportError { path: folder.clone(), problem: error.into() };
        for entry in folder.read_dir().map_err(failed)? {
            paths.push(entry.map_err(failed)?.path());
        }
    }
    paths.retain(|path| !name(path).starts_with('.'));
    paths.sort();
    Ok(paths)
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The name without its ending, and the ending's place in [`ENDINGS`].
fn stem(path: &Path) -> Option<(String, usize)> {
    let name = name(path);
    ENDINGS.iter().zip(0..).find_map(|(ending, place)| Some((name.strip_suffix(ending)?.to_owned(), place)))
}

/// One of `files` whose events `whole` holds again. SGLang merges `ID-TP-0.trace` and its siblings into
/// `merged-ID.trace`, and JAX copies `HOST.trace` to `perfetto_trace`.
fn part_of<'a>(whole: &Path, files: &'a [PathBuf]) -> Option<&'a PathBuf> {
    let (own, _) = stem(whole)?;
    let id = own.strip_prefix("merged-").and_then(|rest| rest.strip_suffix(".trace"));
    if id.is_none() && own != "perfetto_trace" {
        return None;
    }
    let is_part = |(other, _): (String, usize)| match id {
        Some(id) => other.strip_prefix(id).is_some_and(|rest| rest.starts_with('-') && rest.contains("TP-")),
        None => other.ends_with(".trace"),
    };
    files.iter().find(|part| part.parent() == whole.parent() && stem(part).is_some_and(is_part))
}

/// `refusal` keeps the first error about another tool's file.
fn read_all(files: &[PathBuf], refusal: &mut Option<ImportError>) -> Result<Vec<(PathBuf, Trace)>, ImportError> {
    let (mut traces, mut copies, mut others) = (Vec::new(), Vec::new(), Vec::new());
    let (all, mut recordings) = (files.iter().collect::<HashSet<_>>(), Recordings::default());
    let contents = try_in_parallel(files, |path| {
        let has_better_form = stem(path).is_some_and(|(stem, place)| {
            ENDINGS[..place].iter().any(|ending| all.contains(&path.with_file_name(format!("{stem}{ending}"))))
        });
        match (!has_better_form && part_of(path, files).is_none()).then(|| read(path)) {
            Some(Err(error)) if !matches!(error.problem, Problem::Foreign(_) | Problem::OtherTool(_)) => Err(error),
            content => Ok(content),
        }
    })?;
    for (path, content) in files.iter().zip(contents) {
        match content {
            Some(Ok(trace)) if recordings.add(path, &trace) => traces.push((path.clone(), trace)),
            Some(Ok(_)) | None => copies.push(name(path)),
            Some(Err(error)) => {
                others.push(name(path));
                if matches!(error.problem, Problem::OtherTool(_)) {
                    refusal.get_or_insert(error);
                }
            }
        }
    }
    let exports = leave_out(&mut traces, |trace| {
        trace.definitions.processes.values().any(|process| process.facts.contains_key(EXPORTED_BY.0))
    });
    // An engine's front end writes a trace too. A worker that lost its GPU events still has CUDA calls, and stays.
    let hosts = leave_out(&mut traces, |trace| trace.events.keys.is_empty() && trace.events.calls.is_empty());
    let Some((_, first)) = traces.first_mut() else { return Ok(traces) };
    let reasons = [
        (copies, "other files contain the same events"),
        (exports, "written by pping export"),
        (hosts, "no GPU was used"),
        (others, "not a trace"),
    ];
    for (names, reason) in reasons.into_iter().filter(|(names, _)| !names.is_empty()) {
        let text = format!("skipped in the folder ({reason}): {}", listed(&names));
        first.definitions.notes.push(Note { text, ..Note::default() });
    }
    Ok(traces)
}

/// Takes out the traces of a kind, unless there are no others, and returns their names.
fn leave_out(traces: &mut Vec<(PathBuf, Trace)>, is_of_kind: fn(&Trace) -> bool) -> Vec<String> {
    let has_others = !traces.iter().all(|(_, trace)| is_of_kind(trace));
    traces.extract_if(.., |(_, trace)| has_others && is_of_kind(trace)).map(|(path, _)| name(&path)).collect()
}
