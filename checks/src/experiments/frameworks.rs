//! Triton and PyTorch programs under the profiler, where those are installed.

use serde_json::{Value, json};

use super::{Answer, Conclusion, found, notes_of, require_mode};
use crate::runner::Lenient;
use crate::selftest::Lab;

const TRITON_KERNEL: &str = "scale_values";

/// The Triton program's kernel in a stand-in profile. It is compiled on the spot, so only its start is known.
pub fn stand_in_kernel() -> (String, Value) {
    (TRITON_KERNEL.into(), json!({"duration_ns": 50_000, "samples": {"0x10": {"wait": 199}}}))
}

/// Profiles the script, and passes what it printed and the report to `check`, if the mode `needed` ran.
fn profile(
    lab: &mut Lab,
    package: &str,
    needed: &str,
    script: &str,
    check: fn(&Value, &Value) -> Conclusion,
) -> Conclusion {
    let python = &lab.machine.python;
    if !python.packages.iter().any(|installed| installed == package) {
        return Ok(Answer::NotApplicable(format!("{package} is not installed in the active Python environment")));
    }
    let path = lab.scratch().join(format!("{package}_program.py"));
    std::fs::write(&path, script).map_err(|error| format!("{}: {error}", path.display()))?;
    let line = [python.executable.clone().into(), path.into()];
    // A program that fails by itself says nothing about the profiler.
    if let Err(problem) = lab.run_line(&format!("{package}-unprofiled"), &line).completed() {
        return Ok(Answer::NotApplicable(format!("{package} does not work here even with no profiler: {problem}")));
    }
    let profiled = lab.profile(package, "auto", &line);
    // With the cubins of cuBLAS and PyTorch, the capture would be large.
    lab.discard_capture(package, true);
    let (stated, report) = profiled?;
    require_mode(&report, needed)?;
    check(&stated, &report).map_err(|problem| problem + &notes_of(&report))
}

/// The kernel launches, direct or replayed, that have this Python function in their stack.
fn launches_from(report: &Value, function: &str, via_graph: bool) -> u64 {
    let sites = report["kernels"].list().iter().flat_map(|kernel| kernel["call_sites"].list());
    let is_it = |frame: &Value| frame["kind"] == "python" && frame["function"] == function;
    let ours = sites.filter(|site| site["via_graph"] == via_graph && site["frames"].list().iter().any(is_it));
    ours.map(|site| site["launches"].count()).sum()
}

pub fn triton(lab: &mut Lab) -> Conclusion {
    profile(lab, "triton", "sample", include_str!("../../../shim/selftest/triton_program.py"), |stated, report| {
        let launches = launches_from(report, "launch_all", false);
        if stated["launches"] != launches {
            return Err(format!("launch_all has {launches} launches instead of {}", stated["launches"]));
        }
        let kernel = report["kernels"].list().iter().find(|kernel| kernel["name"] == TRITON_KERNEL);
        let line = &kernel.ok_or("the kernel is not in the report")?["lines"][0];
        if !line["file"].text().ends_with("triton_program.py") || line["text"].is_null() {
            return Err(format!("the hottest line is not one of the kernel's, with its text: {line}"));
        }
        let (version, text) = (stated["version"].text(), line["text"].text().trim());
        let summary = format!("Triton {version}: {launches} launches from their Python call site, hottest at `{text}`");
        found(summary, json!({"version": version, "launches": launches, "hottest_line": line}))
    })
}

pub fn pytorch(lab: &mut Lab) -> Conclusion {
    if lab.machine.is_simulated() {
        return Ok(Answer::NotApplicable("PyTorch uses the CUDA runtime, which the stand-in does not serve".into()));
    }
    profile(lab, "torch", "auto", include_str!("../../../shim/selftest/torch_program.py"), |stated, report| {
        // How many kernels a product takes is cuBLAS's choice, but an activation is one.
        let rounds = stated["rounds"].count();
        for (via_graph, how) in [(false, "direct"), (true, "replayed")] {
            let [products, activations] = ["multiply", "activate"].map(|name| launches_from(report, name, via_graph));
            if activations != rounds || products < rounds {
                return Err(format!("{rounds} {how} rounds gave {products} products and {activations} activations"));
            }
        }
        if report["source"]["modes"].list().contains(&json!("sample")) && report["totals"]["samples"].count() == 0 {
            return Err("sampling was on, and gave no samples".into());
        }
        let version = stated["version"].text();
        let summary = format!("PyTorch {version}: direct and replayed kernels have their Python call sites");
        found(summary, json!({"version": version, "source": report["source"], "loss": report["loss"]}))
    })
}
