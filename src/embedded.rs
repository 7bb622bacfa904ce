//! The libraries that this program carries, unpacked on demand into a directory that is named after their content.

use std::ffi::{CStr, CString, OsString, c_char};
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use rustix::process::Resource;

use crate::{output, runtime_dir};

macro_rules! built {
    ($name:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/", $name))
    };
}

const LIBRARY: &str = "libppingcupti.so";
const MAX_PROFILE_BYTES: u64 = 64 << 20;

/// The absolute path for `CUDA_INJECTION64_PATH`.
pub fn library() -> Result<PathBuf> {
    Ok(unpack("lib", &[(LIBRARY, built!("libppingcupti.so"))])?.join(LIBRARY))
}

/// The self-test's injection library, which only logs how it is called.
pub fn injection_probe() -> Result<PathBuf> {
    const PROBE: &str = "libinjection_probe.so";
    Ok(unpack("probe", &[(PROBE, built!("libinjection_probe.so"))])?.join(PROBE))
}

/// A folder for `PYTHONPATH` that makes `import torch` load our PyTorch plugin, even without our wheel.
pub fn pytorch_plugin() -> Result<PathBuf> {
    macro_rules! bundled {
        ($($name:literal),*) => {
            [$((concat!("bundled/pping_cupti/", $name), &include_bytes!(concat!("../shim/pping_cupti/", $name))[..])),*]
        };
    }
    let package = bundled!["__init__.py", "_library.py", "_marks.py", "_modules.py", "_objects.py"];
    let plugin = bundled![
        "plugins/__init__.py",
        "plugins/annotations.py",
        "plugins/graph_description.py",
        "plugins/hooks.py",
        "plugins/module_sizes.py",
        "plugins/pytorch.py",
        "plugins/traced_calls.py",
        "plugins/triton_kernels.py",
        "plugins/weights.py"
    ];
    let loader: [(_, &[u8]); 3] = [
        ("_pping_autoload.py", include_bytes!("../shim/autoload/_pping_autoload.py")),
        ("pping_autoload-1.dist-info/METADATA", b"Metadata-Version: 2.1\nName: pping-autoload\nVersion: 1\n"),
        // Last, so that nothing finds the extension before it is whole.
        ("pping_autoload-1.dist-info/entry_points.txt", b"[torch.backends]\npping = _pping_autoload:register\n"),
    ];
    unpack("python", &[&package[..], &plugin, &loader].concat())
}

/// The directory of the stand-in driver.
pub fn standin() -> Result<PathBuf> {
    let files: [(_, &[u8]); 4] = [
        ("libcuda.so.1", built!("libstandin.so")),
        ("libcupti.so.12", built!("libstandin_cupti12.so")),
        ("libcupti.so.13", built!("libstandin_cupti13.so")),
        ("libnvperf_host.so", built!("libstandin_nvperf.so")),
    ];
    let folder = unpack("standin", &files)?;
    // Links and not copies, or a program that opens two of the names would get two drivers.
    for name in ["libcuda.so", "libnvidia-ml.so.1"] {
        match std::os::unix::fs::symlink("libcuda.so.1", folder.join(name)) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => bail!("{}: {error}", folder.display()),
            _ => {}
        }
    }
    Ok(folder)
}

/// The variables that put a program on the stand-in driver with `profile`.
pub fn simulation(profile: &Path) -> Result<Vec<(&'static str, OsString)>> {
    let unreadable = |cause: String| anyhow!("the profile {} cannot be used: {cause}", profile.display());
    let text = collector::read_small_file(profile, MAX_PROFILE_BYTES).map_err(unreadable)?;
    let parsed = serde_json::from_str::<serde_json::Map<_, _>>(text.strip_prefix('\u{feff}').unwrap_or(&text));
    let keys = parsed.map_err(|error| unreadable(format!("{error}. It must be a JSON object in UTF-8")))?;
    let is_cuda_12 =
        keys.get("cupti_version").and_then(serde_json::Value::as_u64).is_some_and(|version| version < 130_000);

    let folder = standin()?;
    match check_profile(&folder, profile)? {
        Ok(unknown_keys) if unknown_keys.is_empty() => {}
        Ok(unknown_keys) => {
            output::say(&format!("{}: the stand-in driver does not know these keys: {unknown_keys}", profile.display()))
        }
        Err(problem) => return Err(unreadable(problem)),
    }
    if folder.as_os_str().as_encoded_bytes().iter().any(|byte| b":;".contains(byte)) {
        bail!(
            "{} cannot be added to LD_LIBRARY_PATH. Set PPING_RUNTIME_DIR to a path without : or ;",
            folder.display()
        );
    }
    let mut search_path = folder.clone().into_os_string();
    if let Some(rest) = std::env::var_os("LD_LIBRARY_PATH").filter(|rest| !rest.is_empty()) {
        search_path.extend([":".into(), rest].iter().map(OsString::as_os_str));
    }
    Ok(vec![
        ("LD_LIBRARY_PATH", search_path),
        ("PPING_CUPTI", folder.join(if is_cuda_12 { "libcupti.so.12" } else { "libcupti.so.13" }).into()),
        ("PPING_SIMULATE", std::path::absolute(profile)?.into()),
        // Triton links its launcher against the libcuda that ldconfig lists, unless it is told otherwise.
        ("TRITON_LIBCUDA_PATH", folder.into()),
    ])
}

/// Asks the stand-in itself, which answers with the keys that it ignores, or with what is wrong.
fn check_profile(standin: &Path, profile: &Path) -> Result<Result<String, String>> {
    let (path, mut message) = (CString::new(profile.as_os_str().as_encoded_bytes())?, [0u8; 1024]);
    // SAFETY: the library is our own, this is the function's signature, and the buffer has the stated size.
    let is_usable = unsafe {
        let library = libloading::Library::new(standin.join("libcuda.so.1"))?;
        let check =
            library.get::<unsafe extern "C" fn(*const c_char, *mut u8, usize) -> bool>("standin_check_profile")?;
        check(path.as_ptr(), message.as_mut_ptr(), message.len())
    };
    let message = CStr::from_bytes_until_nul(&message)?.to_string_lossy().into_owned();
    Ok(if is_usable { Ok(message) } else { Err(message) })
}

fn unpack(kind: &str, files: &[(&str, &[u8])]) -> Result<PathBuf> {
    let folder = runtime_dir::find()?.join(format!("{kind}-{}", env!("PPING_EMBEDDED_ID")));
    let unpacked = runtime_dir::prepare(&folder)
        .and_then(|()| files.iter().try_for_each(|(name, bytes)| place(&folder.join(name), bytes)));
    unpacked.map_err(|error| {
        anyhow!("cannot unpack into {}: {error}. Set PPING_RUNTIME_DIR to another directory", folder.display())
    })?;
    Ok(folder)
}

/// Never writes in place: a running engine may have the file mapped, and another `pping` may be unpacking too.
fn place(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    if std::fs::read(path).is_ok_and(|found| found == bytes) {
        return Ok(());
    }
    // Writing past the limit would kill us with SIGXFSZ, before the program has been started.
    if rustix::process::getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes.len() as u64) {
        return Err(std::io::Error::other("the limit on file sizes (ulimit -f) is too low"));
    }
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempfile_in(folder)?;
    draft.as_file_mut().write_all(bytes)?;
    Ok(draft.into_temp_path().persist(path)?)
}
