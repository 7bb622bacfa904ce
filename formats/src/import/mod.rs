//! Other profilers' files, told apart by content. `docs/reference/import.md` says what is read.

mod annotations;
mod arguments;
mod builder;
mod calls;
mod copies;
mod folder;
mod foreign;
mod graphs;
mod impossible;
mod kineto;
mod link;
mod nesting;
mod nsight;
mod operators;
mod owners;
mod pauses;
mod ranks;
mod speculation;
mod steps;
mod unpacked;
mod unrecorded;

use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use capture::Trace;

pub use self::copies::Recordings;
pub use self::folder::{note_on_traces_in_capture, read_folder, refuse_merged_beside_its_parts};
pub use self::graphs::match_replays;
pub use self::nsight::NSIGHT_SYSTEMS;
pub use self::unpacked::Unpacked;

/// The end of the note on what a kind of file cannot hold.
pub const HOW_TO_GET_MORE: &str = "To get them, record with `pping-vllm serve MODEL` or `pping run -- COMMAND`";

/// The fact that each process has in a file that `pping export` wrote.
const EXPORTED_BY: (&str, &str) = ("exported_by", "pping-cupti");

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct ImportError {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("it cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("it is empty. The profiler may not have finished writing it")]
    Empty,
    #[error("it is compressed with {format}. Unpack it first: {command}")]
    Packed { format: &'static str, command: &'static str },
    #[error("it is a tar archive. Unpack it with `tar -xf FILE`, and pass the folder")]
    Archive,
    #[error("it is a web page, not a trace. If you downloaded it, use the link to the raw file")]
    WebPage,
    #[error("it is UTF-16 text. Convert it first: iconv -f UTF-16 -t UTF-8 FILE > trace.json")]
    Utf16,
    #[error(
        "it contains the same events as {0}, which would double every figure. Pass only one of them, or pass the folder"
    )]
    Repeats(String),
    #[error("it is {0}. Pass a capture, a trace of torch.profiler or JAX, or an Nsight Systems export")]
    Foreign(&'static str),
    #[error("it is {}, which pping does not read. {}", .0.what, .0.instead)]
    OtherTool(&'static foreign::OtherTool),
    #[error(
        "line {line} (byte {offset}) is not valid JSON: {expected} was expected. Repair it, or record the trace again"
    )]
    Syntax { line: u64, offset: u64, expected: &'static str },
    #[error(
        "it has {0}, which exceeds the limit. Record a shorter period or fewer processes; if the file is small, it is damaged"
    )]
    TooLarge(&'static str),
    #[error("it ends before its first event. Copy or record it again")]
    CutOff,
    #[error("SQLite cannot read it ({0}). If it is cut off or damaged, copy or export it again")]
    Database(#[from] rusqlite::Error),
    #[error("its table {0} claims to be larger than the whole file, so it is damaged. Copy or export it again")]
    EndlessTable(&'static str),
    #[error("its table {table} has no column {column}. Export it again with `nsys export --type sqlite`")]
    Column { table: &'static str, column: &'static str },
    #[error("it has no table StringIds, which holds all names. Export it again with `nsys export --type sqlite`")]
    NoNames,
    #[error("it is an Nsight Systems report, and nsys is not on the PATH. Convert it where nsys is installed: {0}")]
    NeedsNsys(String),
    #[error("nsys could not convert it: {0}")]
    Nsys(String),
}

/// What a file's first bytes say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Gzip,
    Json,
    Sqlite,
    NsysReport,
}

pub fn read(path: &Path) -> Result<Trace, ImportError> {
    read_file(path).map_err(|problem| ImportError { path: path.to_owned(), problem })
}

fn read_file(path: &Path) -> Result<Trace, Problem> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let content = Unpacked::open(path)?;
    let is_gzipped = content.is_gzipped();
    let mut trace = match (sniff(content, &name)?, is_gzipped) {
        ((Format::Json, content), false) => kineto::read(content, &name),
        ((Format::Json, content), true) => unpacked::read_ahead(content, |content| kineto::read(content, &name))?,
        ((Format::Gzip, _), _) | (_, true) => {
            Err(Problem::Packed { format: "gzip", command: "gzip -dc FILE > unpacked" })
        }
        _ if !path.is_file() => Err(Problem::Io(io::Error::other("Nsight Systems' formats need a file, not a pipe"))),
        ((Format::Sqlite, _), _) => nsight::read(path, &name),
        ((Format::NsysReport, _), _) => nsight::read_report(path, &name),
    }?;
    ranks::complete(&mut trace.definitions, &name);
    trace.definitions.processes.values_mut().for_each(capture::secrets::clean_process);
    Ok(trace)
}

/// Gives the content back whole, without a byte-order mark, so that a pipe can be read too.
fn sniff(mut content: Unpacked, file_name: &str) -> Result<(Format, impl Read + Send), Problem> {
    let mut head = Vec::new();
    match content.by_ref().take(512).read_to_end(&mut head) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Err(Problem::CutOff),
        result => result?,
    };
    let head = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head);
    if let Some(tool) = foreign::by_first_bytes(head, file_name) {
        return Err(Problem::OtherTool(tool));
    }
    let packed = |format, command| Err(Problem::Packed { format, command });
    let format = match head {
        [] => Err(Problem::Empty),
        [0x1f, 0x8b, ..] => Ok(Format::Gzip),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => packed("xz", "xz -dk FILE"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => packed("zstd", "zstd -d FILE"),
        [b'B', b'Z', b'h', ..] => packed("bzip2", "bzip2 -dk FILE"),
        [b'P', b'K', 3, 4, ..] => packed("zip", "unzip FILE"),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{' | b'[', 0, ..] | [0, b'{' | b'[', ..] => Err(Problem::Utf16),
        [0x7f, b'E', b'L', b'F', ..] => Err(Problem::Foreign("a program or a cubin, which `pping cubin` reads")),
        _ if head.starts_with(b"SQLite format 3\0") => Ok(Format::Sqlite),
        _ if head.starts_with(b"NVIDIA Tegra Profiler Report") => Ok(Format::NsysReport),
        _ if head.get(256..262) == Some(b"\0ustar") => Err(Problem::Archive),
        _ if head.trim_ascii_start().to_ascii_lowercase().starts_with(b"<!doctype html") => Err(Problem::WebPage),
        _ if head.starts_with(b"version https://git-lfs") => {
            Err(Problem::Foreign("a Git LFS pointer, which `git lfs pull` replaces with the file"))
        }
        _ if matches!(head.trim_ascii_start(), [] | [b'{' | b'[', ..]) => Ok(Format::Json),
        _ => Err(Problem::Foreign("not a capture, nor a trace in a format that pping knows")),
    }?;
    Ok((format, Cursor::new(head.to_vec()).chain(content)))
}

const LACKING: &str = "stall reasons, kernel source lines or rooflines";
const LACKING_WITH_GRAPHS: &str =
    "stall reasons, kernel source lines, rooflines or the call sites of kernels in CUDA graphs";

fn note_graphs_have_call_sites(definitions: &mut capture::Definitions) {
    definitions.notes.iter_mut().for_each(|note| note.text = note.text.replace(LACKING_WITH_GRAPHS, LACKING));
}

fn note_what_is_lacking(trace: &mut Trace, kind_of_file: &str) {
    let Trace { definitions, events } = trace;
    let lacking = if events.keys.is_empty() {
        return;
    } else if definitions.stacks.values().all(|stack| stack.frames.as_ref().is_none_or(Vec::is_empty)) {
        "stall reasons, kernel source lines or rooflines, and this one has no call sites"
    } else if graphs::replays_graphs(events) {
        LACKING_WITH_GRAPHS
    } else {
        LACKING
    };
    let text = format!("{kind_of_file} does not contain {lacking}. {HOW_TO_GET_MORE}");
    definitions.notes.push(capture::Note { text, ..capture::Note::default() });
}
