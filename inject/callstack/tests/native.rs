//! Native frames, against gdb and glibc's `backtrace`.

mod common;

use std::path::Path;
use std::process::Command;

use common::{compile, loaders, probe, program, run};
use needs::needs;
use tempfile::tempdir;

/// Runs a case of `cases.c` with each loader, and gives the outputs.
fn case(folder: &Path, arguments: &[&str]) -> [String; 2] {
    let cases = folder.join("cases");
    run(compile("cc", "cases.c", &cases).arg(probe()).args(["-no-pie", "-ldl"]));
    loaders(folder).map(|it| run(Command::new(&cases).args(arguments).env("LD_PRELOAD", it).current_dir(folder)).0)
}

macro_rules! cases {
    ($($test:ident: $name:literal,)*) => {$(
        #[test]
        fn $test() {
            case(tempdir().unwrap().path(), &[$name]);
        }
    )*};
}

cases! {
    jit_code_ends_the_stack_with_its_absolute_address: "jit",
    wrong_or_missing_unwind_data_ends_the_stack: "bad_data",
    a_foreign_stack_is_not_read: "coroutine",
    a_deep_stack_is_cut_exactly_at_the_limit: "deep",
    threads_share_ids_and_may_capture_while_they_exit: "threads",
    a_seen_stack_needs_no_allocation_and_no_loader_lock: "warm",
    large_variable_and_realigned_frames_are_crossed: "shapes",
    a_signal_in_a_function_that_calls_nothing_keeps_its_caller: "signal",
}

#[cfg(target_arch = "aarch64")]
cases! {
    frames_that_hold_sve_vectors_are_crossed: "vectors",
}

/// `make test-aarch64` requires the feature, so that this test cannot pass for lack of it.
#[cfg(target_arch = "aarch64")]
#[test]
fn signed_return_addresses_are_stripped() {
    let is_signing = std::arch::is_aarch64_feature_detected!("paca") || std::env::var_os("QEMU_CPU").is_some();
    let expected = if is_signing { "signed" } else { "plain" };
    assert_eq!(case(tempdir().unwrap().path(), &["signed"]), [expected; 2]);
}

#[test]
fn a_library_in_the_place_of_an_unloaded_one_gets_its_own_rules_and_image() {
    let folder = tempdir().unwrap();
    let folder = folder.path().canonicalize().unwrap();
    let builds = [("a", 512, "0xaaaaaaaa"), ("b", 1024, "0xbbbbbbbb"), ("c", 512, "none"), ("d", 1024, "none")];
    for (name, frame, build_id) in builds {
        let options =
            ["-shared".into(), "-fPIC".into(), format!("-DFRAME={frame}"), format!("-Wl,--build-id={build_id}")];
        // With its code on a page of its own, a library's addresses do not depend on whether it has a build id.
        run(compile("cc", "plugin.c", &folder.join(name)).args(options).arg("-Wl,-z,separate-code"));
    }
    // After `prepare`, what is known of each library is kept from one stack to the next.
    for output in case(&folder, &["reload", "a", "b", "a", "c", "d", "prepare", "a", "b", "a", "c", "d"]) {
        let frames: Vec<_> = output.lines().map(|line| line.rsplit_once('\t').unwrap().0).collect();
        // The 1 says that the address was the same.
        let expected = ["aaaaaaaa", "bbbbbbbb", "aaaaaaaa", "", ""];
        let expected = [expected; 2].concat().into_iter();
        assert_eq!(
            frames,
            Vec::from_iter(expected.map(|id| format!("1\tnative\t{}/plugin.so\t{id}", folder.display())))
        );
    }
}

#[test]
fn a_thread_that_keeps_the_loaders_lock_costs_at_most_the_stack() {
    let folder = tempdir().unwrap();
    let plugin = folder.path().join("plugin.so");
    run(compile("cc", "plugin.c", &plugin).args(["-shared", "-fPIC", "-DFRAME=64"]));
    let locked_out = || case(folder.path(), &["locked_out", "./plugin.so"]);
    assert_eq!(locked_out()[1], "lost");

    // As patchelf does: a copy of the program headers at the end, and `e_phoff` pointing there.
    let mut bytes = std::fs::read(&plugin).unwrap();
    let (start, moved) = (64, bytes.len().next_multiple_of(8));
    bytes.resize(moved, 0);
    bytes.extend_from_within(start..start + 56 * usize::from(bytes[56]));
    bytes[32..40].copy_from_slice(&(moved as u64).to_le_bytes());
    std::fs::write(&plugin, bytes).unwrap();
    assert_eq!(locked_out(), ["lost", "lost"]);
}

#[needs(cpp, gdb)]
#[test]
fn frames_of_optimized_cpp_equal_gdbs() {
    let folder = tempdir().unwrap();
    let frames = folder.path().join("frames");
    run(compile("g++", "frames.cpp", &frames).arg(probe()).args(["-fPIE", "-pie"]));
    for arguments in [&[][..], &["on a thread"]] {
        let mut gdb = Command::new("gdb");
        let (output, _) = run(gdb
            .args(["-nx", "-batch", "-x"])
            .arg(program("frames.gdb"))
            .arg("--args")
            .arg(&frames)
            .args(arguments));
        let listed = |kind| -> Vec<_> {
            let lines = output.lines().map(|line| line.split('\t').collect::<Vec<_>>());
            let lines = lines.filter(|fields| fields[0] == kind && !fields[1].ends_with("libprobe.so"));
            lines.map(|fields| (Path::new(fields[1]).canonicalize().unwrap(), fields[fields.len() - 1])).collect()
        };
        assert!(listed("frame").len() >= 16, "{output}");
        assert_eq!(listed("native"), listed("frame"));
    }
}
