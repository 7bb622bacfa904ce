//! A `.nsys-rep`, whose format is not public: `nsys` exports it into a temporary directory.

use std::fs::Permissions;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use capture::Trace;

use crate::import::Problem;

pub fn read_report(path: &Path, file_name: &str) -> Result<Trace, Problem> {
    let folder = tempfile::Builder::new().prefix("pping-nsys-").permissions(Permissions::from_mode(0o700)).tempdir();
    let folder = folder.map_err(|error| Problem::Nsys(format!("no folder can be created ({error}); set TMPDIR")))?;
    let (report, export) = (folder.path().join("report.nsys-rep"), folder.path().join("report.sqlite"));
    // nsys goes by the file's name.
    std::os::unix::fs::symlink(std::path::absolute(path)?, &report)?;
    let mut nsys = Command::new("nsys");
    nsys.args(["export", "--type", "sqlite", "--output"]).args([&export, &report]).stdin(Stdio::null());
    match nsys.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let quoted = |path: &Path| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
            let output = quoted(&path.with_extension("sqlite"));
            Err(Problem::NeedsNsys(format!("nsys export --type sqlite --output {output} {}", quoted(path))))
        }
        Err(error) => Err(Problem::Nsys(error.to_string())),
        Ok(output) if !output.status.success() || !export.exists() => {
            let said = String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
            let said = said.replace(&*report.to_string_lossy(), file_name);
            Err(Problem::Nsys(said.split_whitespace().take(80).collect::<Vec<_>>().join(" ")))
        }
        Ok(_) => super::read(&export, file_name),
    }
}
