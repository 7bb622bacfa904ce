//! The places where `nvdisasm` is installed.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::NvdisasmError;

const PROGRAM: &str = "nvdisasm";

/// Every distinct copy, best first. `variable` reads the environment.
pub(super) fn candidates(
    extra_roots: &[PathBuf],
    variable: &dyn Fn(&str) -> Option<OsString>,
) -> Result<Vec<PathBuf>, NvdisasmError> {
    let path_in = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(path) = path_in("PPING_NVDISASM") {
        // Made absolute, since a bare name would be looked up in PATH when it is run.
        let program = std::path::absolute(&path).ok().filter(|program| is_executable(program));
        return program.map(|program| vec![program]).ok_or(NvdisasmError::BadOverride { path });
    }

    // A relative entry of PATH would run whatever lies in the working directory.
    let search_path = variable("PATH").unwrap_or_default();
    let mut folders: Vec<_> = std::env::split_paths(&search_path).filter(|folder| folder.is_absolute()).collect();
    let python = folders.iter().map(|folder| folder.join("python3")).find(|python| is_executable(python));

    let toolkits = [path_in("CUDA_HOME"), path_in("CUDA_PATH"), Some("/usr/local/cuda".into())];
    folders.extend(toolkits.into_iter().flatten().map(|toolkit| toolkit.join("bin")));

    let prefix_of = |program: PathBuf| Some(program.parent()?.parent()?.to_owned());
    let environments = [
        path_in("VIRTUAL_ENV"),
        path_in("CONDA_PREFIX"),
        std::env::current_exe().ok().and_then(prefix_of),
        python.and_then(prefix_of),
        // Where Debian's pip installs for /usr/bin/python3, as in most engine containers.
        Some("/usr/local".into()),
        path_in("HOME").map(|home| home.join(".local")),
    ];
    for root in extra_roots.iter().chain(environments.iter().flatten()) {
        folders.extend(package_folders(root).iter().flat_map(|packages| wheel_folders(packages)));
    }

    let mut seen = HashSet::new();
    let programs = folders.into_iter().map(|folder| folder.join(PROGRAM)).filter(|program| is_executable(program));
    Ok(programs.filter(|program| program.canonicalize().is_ok_and(|real| seen.insert(real))).collect())
}

/// `root` itself, and the folders of installed packages that it holds if it is a prefix.
fn package_folders(root: &Path) -> Vec<PathBuf> {
    let pythons = entries(&root.join("lib"), "python").into_iter();
    let packages = pythons.flat_map(|python| [python.join("site-packages"), python.join("dist-packages")]);
    std::iter::once(root.to_owned()).chain(packages).collect()
}

/// NVIDIA's wheels come first, since Triton's copy is the older as a rule.
fn wheel_folders(packages: &Path) -> Vec<PathBuf> {
    let nvidia = entries(&packages.join("nvidia"), "cu").into_iter().map(|release| release.join("bin"));
    nvidia.chain([packages.join("triton/backends/nvidia/bin")]).collect()
}

/// The entries of `folder` that start with `prefix`, in falling order.
fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()));
    let mut paths: Vec<_> = matching.map(|entry| entry.path()).collect();
    paths.sort_by(|left, right| right.cmp(left));
    paths
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn install(path: &Path, mode: u32) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "").unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }

    fn search(roots: &[PathBuf], variables: &[(&str, PathBuf)]) -> Result<Vec<PathBuf>, NvdisasmError> {
        candidates(roots, &|name| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into()))
    }

    #[test]
    fn every_copy_is_found_once_and_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let at = |path: &str| folder.path().join(path);
        let expected = [
            "system/bin/nvdisasm",
            "toolkit/bin/nvdisasm",
            "packages/nvidia/cu13/bin/nvdisasm",
            "packages/triton/backends/nvidia/bin/nvdisasm",
            "venv/lib/python3.12/site-packages/triton/backends/nvidia/bin/nvdisasm",
            "system/lib/python3/dist-packages/nvidia/cu13/bin/nvdisasm",
        ]
        .map(at);
        expected.iter().for_each(|program| install(program, 0o755));
        install(&at("system/bin/python3"), 0o755);
        install(&at("conda/nvidia/cu13/bin/nvdisasm"), 0o644);
        std::os::unix::fs::symlink(at("toolkit"), at("link")).unwrap();

        let variables = [
            ("PATH", at("system/bin")),
            ("CUDA_HOME", at("toolkit")),
            ("CUDA_PATH", at("link")),
            ("VIRTUAL_ENV", at("venv")),
            ("CONDA_PREFIX", at("conda")),
        ];
        let mut found = search(&[at("packages")], &variables).unwrap();
        found.retain(|program| program.starts_with(folder.path()));
        assert_eq!(found, expected);
    }

    #[test]
    fn the_override_is_the_only_candidate_or_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let at = |path: &str| folder.path().join(path);
        install(&at("nvdisasm"), 0o755);
        install(&at("chosen"), 0o755);
        install(&at("text"), 0o644);
        let with = |name| search(&[], &[("PATH", at("")), ("PPING_NVDISASM", at(name))]);
        assert_eq!(with("chosen").unwrap(), [at("chosen")]);
        for bad in ["missing", "text", ""] {
            assert!(matches!(with(bad), Err(NvdisasmError::BadOverride { path }) if path == at(bad)));
        }
    }
}
