//! Where an export goes. A file appears whole or not at all, and never in an input's place.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use formats::export::{Draft, gzipped};

use super::Format;
use crate::output;

pub struct Destination {
    path: PathBuf,
    kind: Kind,
    format: Format,
    is_gzipped: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    StandardOutput,
    /// A pipe or a device, which renaming a file would destroy.
    Stream,
    File,
    Folder,
}

impl Destination {
    /// Refuses what cannot work before the inputs are read.
    pub fn check(path: &Path, format: Format, inputs: &[PathBuf]) -> Result<Self> {
        let (shown, is_gz) = (path.display(), path.extension().is_some_and(|extension| extension == "gz"));
        let kind = match path.metadata() {
            _ if path == Path::new("-") => Kind::StandardOutput,
            Ok(found) if found.is_dir() => Kind::Folder,
            Ok(found) if found.is_file() => Kind::File,
            Ok(_) => Kind::Stream,
            Err(_) if format == Format::Parquet => Kind::Folder,
            Err(_) => Kind::File,
        };
        if let Some(input) = inputs.iter().find(|input| kind != Kind::StandardOutput && is_part_of(path, input)) {
            bail!("writing to {shown} would change the input {}. Pass another path to -o", input.display());
        }
        match (format, kind) {
            (Format::Parquet, Kind::Folder) => {}
            (Format::Parquet, _) => bail!("Parquet is written as a folder of tables, and {shown} is not a folder"),
            (_, Kind::Folder) => bail!("{shown} is a folder. Pass a file name to -o"),
            (Format::Sqlite, _) if kind != Kind::File || is_gz => {
                bail!("SQLite needs a regular file, and {shown} is not one. Pass a file such as -o trace.sqlite")
            }
            (Format::Pprof, Kind::StandardOutput) if io::stdout().is_terminal() => {
                bail!("a pprof profile is not text. Redirect standard output, or pass a file such as -o gpu.pb.gz")
            }
            _ => {}
        }
        let destination = Self { path: path.into(), kind, format, is_gzipped: is_gz || format == Format::Pprof };
        if kind == Kind::File {
            destination.explain(Draft::create(path))?;
        }
        Ok(destination)
    }

    pub fn write(&self, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let fill = |out: &mut dyn Write| match self.is_gzipped {
            true => gzipped(out, |out| buffered(out, content)),
            false => buffered(out, content),
        };
        let written = match self.kind {
            Kind::StandardOutput => fill(&mut io::stdout().lock()),
            Kind::Stream => File::options().write(true).open(&self.path).and_then(|mut stream| fill(&mut stream)),
            _ => Draft::create(&self.path).and_then(|(draft, mut file)| fill(&mut file).and_then(|()| draft.publish())),
        };
        // A reader that has gone away is no error.
        self.explain(
            written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) }),
        )
    }

    /// For a library that opens the file itself.
    pub fn write_file(&self, content: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
        self.explain(
            Draft::create(&self.path).and_then(|(draft, _)| content(draft.path()).and_then(|()| draft.publish())),
        )
    }

    pub fn add_to_folder<T>(&self, content: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        self.explain(fs::create_dir_all(&self.path).and_then(|()| content(&self.path)))
    }

    fn explain<T>(&self, outcome: io::Result<T>) -> Result<T> {
        let place = if self.kind == Kind::StandardOutput { Path::new("standard output") } else { &self.path };
        outcome.map_err(|error| anyhow!("{} cannot be written: {error}", place.display()))
    }

    /// Names the next step.
    pub fn announce(&self) {
        let path = output::quoted(&self.path.to_string_lossy());
        let next = match self.format {
            _ if matches!(self.kind, Kind::StandardOutput | Kind::Stream) => return,
            Format::Chrome => "Open it at https://ui.perfetto.dev".into(),
            Format::Pprof => format!("Next: go tool pprof -http=localhost: {path}"),
            Format::Folded => "Open it in speedscope, or pass it to flamegraph.pl".into(),
            Format::Sqlite => format!("Next: nsys stats {path}"),
            Format::Html => "Open it in a browser. The file contains source lines, paths and the command line".into(),
            Format::Parquet => {
                let files = self.path.join("kernels/**/*.parquet").to_string_lossy().replace('\'', "''");
                format!("In DuckDB: SELECT label, sum(own_time_ns) FROM '{files}' GROUP BY ALL")
            }
            Format::PpingLang => {
                format!(
                    "Start pping-lang with PPING_LANG_ENABLE_PCS=1 PPING_LANG_PCS_CUDA_WAIT_S=0 PPING_LANG_PCS_RESULT_FILE={path}"
                )
            }
        };
        output::say(&format!("wrote {path}. {next}"));
    }
}

fn buffered(out: &mut dyn Write, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 17, out);
    content(&mut out)?;
    out.flush()
}

/// Whether it is the input itself, by any name, or in the place of one of a capture's own files.
fn is_part_of(path: &Path, input: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let is_input = |path: &Path| identity(path).is_some() && identity(path) == identity(input);
    let Ok(real) = path.canonicalize().or_else(|_| std::path::absolute(path)) else { return false };
    let is_stored = real.extension().is_some_and(|extension| extension == "pping")
        || ["capture.json", capture::REPORT_FILE].iter().any(|name| real.ends_with(name));
    is_input(&real) || is_stored && real.ancestors().any(is_input)
}
