//! Python frames, in every interpreter on `PATH`, in pyenv, in `.tools/pythons` and in `$PPING_TEST_PYTHONS`.

mod common;

use std::collections::BTreeMap;
use std::env::{split_paths, var_os};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use common::{compile, loaders, probe, program, run};
use needs::needs;
use tempfile::tempdir;

struct Python {
    path: PathBuf,
    minor: u32,
    free_threaded: bool,
    home: String,
    shared_library: PathBuf,
    static_library: PathBuf,
    link_options: String,
    processor: String,
}

const DESCRIBE: &str = "
import os, sys, sysconfig
get = lambda name: sysconfig.get_config_var(name) or ''
print(os.path.realpath(sys.executable), sys.version_info[1], get('Py_GIL_DISABLED'), sys.base_prefix,
      get('LIBDIR') + '/' + get('INSTSONAME'), get('LIBPL') + '/' + get('LIBRARY'),
      ' '.join(map(get, ['LIBS', 'MODLIBS', 'SYSLIBS'])), os.uname().machine, sep='\\n')";

static PYTHONS: LazyLock<Vec<Python>> = LazyLock::new(|| {
    let listed = |name| split_paths(&var_os(name).unwrap_or_default()).collect::<Vec<_>>();
    let pyenv = var_os("PYENV_ROOT").map_or(std::env::home_dir().unwrap_or_default().join(".pyenv"), PathBuf::from);
    let prefixes = [pyenv.join("versions"), Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools/pythons")];
    let installed = prefixes.iter().flat_map(std::fs::read_dir).flatten().flatten().map(|it| it.path().join("bin"));
    // pyenv's shims are slow, and lead to the same interpreters.
    let folders = listed("PATH").into_iter().filter(|folder| !folder.ends_with("shims")).chain(installed);
    let candidates = folders.flat_map(|folder| (9..30).map(move |minor| folder.join(format!("python3.{minor}"))));
    let described = candidates.chain(listed("PPING_TEST_PYTHONS")).filter(|path| path.is_file()).map(|path| {
        let (text, _) = run(Command::new(path).args(["-Ic", DESCRIBE]));
        let lines: Vec<_> = text.lines().collect();
        let python = Python {
            path: lines[0].into(),
            minor: lines[1].parse().unwrap(),
            free_threaded: !lines[2].is_empty(),
            home: lines[3].into(),
            shared_library: lines[4].into(),
            static_library: lines[5].into(),
            link_options: lines[6].into(),
            processor: lines[7].into(),
        };
        (python.path.clone(), python)
    });
    // Under emulation the machine's own interpreters run too, but they cannot load the probe.
    let usable = described.filter(|(_, python)| python.processor == std::env::consts::ARCH);
    usable.collect::<BTreeMap<_, _>>().into_values().collect()
});

impl Python {
    fn is_readable(&self) -> bool {
        (10..=15).contains(&self.minor) && !self.free_threaded
    }

    fn script(&self, name: &str, helpers: &Path) -> Command {
        let mut command = Command::new(&self.path);
        command.arg("-IB").arg(program(name)).arg(probe()).arg(helpers);
        command
    }
}

fn pythons(what: &str, wanted: impl Fn(&Python) -> bool) -> Vec<&'static Python> {
    let found: Vec<_> = PYTHONS.iter().filter(|python| wanted(python)).collect();
    assert!(!found.is_empty(), "found no {what}");
    found.iter().for_each(|python| eprintln!("using {}", python.path.display()));
    found
}

fn helpers(folder: &Path) -> PathBuf {
    let helpers = folder.join("helpers.so");
    run(compile("cc", "helpers.c", &helpers).args(["-shared", "-fPIC"]));
    helpers
}

#[needs(python)]
#[test]
fn frames_equal_the_tracebacks() {
    let folder = tempdir().unwrap();
    let (helpers, [_, old_loader]) = (helpers(folder.path()), loaders(folder.path()));
    let pythons = pythons("CPython 3.10 to 3.15", Python::is_readable);
    std::thread::scope(|scope| {
        for python in &pythons {
            scope.spawn(|| {
                let (_, errors) = run(&mut python.script("stacks.py", &helpers));
                assert!(!errors.contains("note:"), "{errors}");
            });
        }
        run(pythons[0].script("stacks.py", &helpers).env("LD_PRELOAD", old_loader));
    });
}

#[needs(python)]
#[test]
fn an_interpreter_may_exit_while_threads_capture() {
    let folder = tempdir().unwrap();
    let helpers = helpers(folder.path());
    for python in pythons("CPython 3.10 to 3.15", Python::is_readable) {
        let (stack, errors) = run(&mut python.script("exiting.py", &helpers));
        assert!(stack.contains("\tlast_words\t") && errors.is_empty(), "{stack}{errors}");
    }
}

#[needs(unreadable_python)]
#[test]
fn other_interpreters_give_native_frames_and_one_note() {
    let folder = tempdir().unwrap();
    let helpers = helpers(folder.path());
    for python in pythons("Python 3.9 or free-threaded Python", |python| !python.is_readable()) {
        let (stack, notes) = run(&mut python.script("exiting.py", &helpers));
        assert!(stack.contains("libc.so.6") && !stack.contains("python\t"), "{stack}");
        assert_eq!(notes.lines().count(), 1, "{notes}");
        let version = if python.minor < 10 { "older than".into() } else { format!("Python 3.{}.", python.minor) };
        assert!(notes.contains(&version), "{notes}");
        assert_eq!(notes.contains("free-threaded"), python.free_threaded, "{notes}");
    }
}

/// Runs `embedder.c`, and compares its stacks: "C" stands for each frame of the application.
fn check_embedder(embedder: &Path, python: &Python, loader: &Path) {
    let mut command = Command::new(embedder);
    let (output, _) =
        run(command.arg(&python.shared_library).env("PYTHONHOME", &python.home).env("LD_PRELOAD", loader));
    let word = |line: &str| match line.split('\t').collect::<Vec<_>>()[..] {
        ["python", _, function, line] => Some(format!("{function}:{line}")),
        ["native", file, ..] if file.ends_with("/embedder") => Some("C".into()),
        ["native", file, ..] if file.contains("libpython") => Some("libpython".into()),
        _ => None,
    };
    let outline = |stack: &str| stack.lines().filter_map(word).collect::<Vec<_>>().join(" ");
    // show, main and _start; or show, hook, the Python frames, run, main and _start.
    let (plain, one, two) = ("C C C", "C C one:3 <module>:4 C C C", "C C two:4 <module>:5 C C C");
    let stacks: Vec<_> = output.split_terminator("--\n").map(outline).collect();
    assert_eq!(stacks, [plain, one, plain, two, plain, plain], "{output}");
}

#[needs(python, shared_libpython)]
#[test]
fn a_private_libpython_is_followed_from_before_its_loading_until_after_its_unloading() {
    let folder = tempdir().unwrap();
    let (embedder, loaders) = (folder.path().join("embedder"), loaders(folder.path()));
    run(compile("cc", "embedder.c", &embedder).arg(probe()).arg("-ldl"));
    let is_shared = |path: &Path| path.is_file() && path.extension().is_some_and(|extension| extension != "a");
    for python in pythons("libpython", |python| python.is_readable() && is_shared(&python.shared_library)) {
        loaders.iter().for_each(|loader| check_embedder(&embedder, python, loader));
    }
}

#[needs(python, static_libpython)]
#[test]
fn an_application_with_the_interpreter_linked_in_keeps_its_own_frames() {
    let folder = tempdir().unwrap();
    let embedder = folder.path().join("embedder");
    let found = pythons("static libpython", |python| python.is_readable() && python.static_library.is_file());
    // Linking is slow, and an archive may need libraries that are not installed.
    let linked = found.into_iter().find(|python| {
        let mut command = compile("cc", "embedder.c", &embedder);
        command.args(["-DLINKED", "-rdynamic", "-no-pie", "-s"]).arg(probe()).arg(&python.static_library);
        let libraries = python.link_options.split_whitespace().filter(|option| option.starts_with("-l"));
        command.args(libraries).output().unwrap().status.success()
    });
    check_embedder(&embedder, linked.expect("a static libpython links"), Path::new(""));
}
