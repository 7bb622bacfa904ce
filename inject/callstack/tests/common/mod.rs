//! Builds and runs the programs in `tests/programs`.

use std::path::{Path, PathBuf};
use std::process::Command;

pub fn probe() -> PathBuf {
    let probe = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples/libprobe.so");
    assert!(probe.exists(), "run `cargo build -p callstack --example probe`, as a plain `cargo test` does");
    probe
}

pub fn program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// The standard output and error of a command that must succeed.
#[track_caller]
pub fn run(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    assert!(output.status.success(), "{command:?}: {}\n{out}{err}", output.status);
    (out, err)
}

/// A compiler call that optimizes and leaves out frame pointers. On aarch64 it signs return addresses, as Ubuntu does.
pub fn compile(compiler: &str, source: &str, output: &Path) -> Command {
    let mut command = Command::new(compiler);
    command.args(["-O2", "-fomit-frame-pointer", "-pthread", "-o"]).arg(output).arg(program(source));
    command.args(cfg!(target_arch = "aarch64").then_some("-mbranch-protection=standard"));
    command
}

/// The values of `LD_PRELOAD` that give this machine's glibc, and one that seems older than 2.35.
pub fn loaders(folder: &Path) -> [PathBuf; 2] {
    let old = folder.join("old_glibc.so");
    run(compile("cc", "old_glibc.c", &old).args(["-shared", "-fPIC", "-ldl"]));
    [PathBuf::new(), old]
}
