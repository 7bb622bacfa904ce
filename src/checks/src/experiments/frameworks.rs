//! Triton and PyTorch programs under the profiler, where those are installed.

use std::ffi::OsString;

use serde_json::{Value, json};

use crate::lab::{Answer, Conclusion, Keep, Lab, found};
use crate::machine::TRITON_KERNEL;
use crate::observed::Lenient;
use crate::report::Report;

macro_rules! scripts {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../../shim/selftest/", $name)))),*] };
}
const SCRIPTS: [(&str, &str); 5] =
    scripts!["observing.py", "triton_program.py", "torch_program.py", "llama.py", "model_program.py"];

/// The command line of one of our scripts, or why it cannot run.
pub fn python_line(lab: &Lab, script: &str, packages: &[&str]) -> Result<Vec<OsString>, String> {
    let python = &lab.machine.python;
    if let Some(package) = packages.iter().find(|&&package| !python.packages.contains_key(package)) {
        return Err(format!("{package} is not installed in the active Python environment"));
    }
    let folder = lab.scratch().join("python");
    if std::fs::create_dir(&folder).is_ok() {
        let written = SCRIPTS.iter().try_for_each(|(name, text)| std::fs::write(folder.join(name), text));
        written.map_err(|error| format!("{}: {error}", folder.display()))?;
    }
    Ok(vec![python.executable.clone().into(), folder.join(script).into()])
}

/// Profiles the package's script, and passes what it printed and the report to `check`, if the mode `needed` ran.
fn profile(lab: &mut Lab, package: &str, needed: &str, check: impl Fn(&Value, &Report) -> Conclusion) -> Conclusion {
    let line = match python_line(lab, &format!("{package}_program.py"), &[package]) {
        Ok(line) => line,
        Err(why) => return Ok(Answer::NotApplicable(why)),
    };
    // A program that fails by itself says nothing about the profiler.
    if let Err(problem) = lab.run_line(&format!("{package}-unprofiled"), &line).completed() {
        return Ok(Answer::NotApplicable(format!("{package} does not work here even with no profiler: {problem}")));
    }
    // With the cubins of cuBLAS and PyTorch, the capture would be large.
    let (stated, report) = lab.profile(package, "auto", &line, Keep::Report)?;
    report.require_mode(needed)?;
    check(&stated, &report).map_err(|problem| problem + &report.notes())
}

/// The kernel launches, direct or replayed, that have this Python function in their stack.
pub fn launches_from(report: &Report, function: &str, via_graph: bool) -> u64 {
    let sites = report.kernels().iter().flat_map(|kernel| kernel["call_sites"].list());
    // Before Python 3.11 a method's name comes without its class.
    let is_it =
        |frame: &Value| frame["kind"] == "python" && frame["function"].text().rsplit('.').next() == Some(function);
    let ours = sites.filter(|site| site["via_graph"] == via_graph && site["frames"].list().iter().any(is_it));
    ours.map(|site| site["launches"].count()).sum()
}

pub fn triton(lab: &mut Lab) -> Conclusion {
    profile(lab, "triton", "sample", |stated, report| {
        let launches = launches_from(report, "launch_all", false);
        if stated["launches"] != launches {
            return Err(format!("launch_all has {launches} launches instead of {}", stated["launches"]));
        }
        let line = &report.kernel(TRITON_KERNEL)?["lines"][0];
        if !line["file"].text().ends_with("triton_program.py") || line["text"].is_null() {
            return Err(format!("the hottest line is not one of the kernel's, with its text: {line}"));
        }
        let (version, text) = (stated["version"].text(), line["text"].text().trim());
        let summary = format!("Triton {version}: {launches} launches from their Python call site, hottest at `{text}`");
        found(summary, json!({"version": version, "launches": launches, "hottest_line": line}))
    })
}

/// On the stand-in, only the kernels that its profile lists have samples.
pub fn require_samples(report: &Report) -> Result<(), String> {
    let is_due = report.has_run("sample") && report["source"]["kind"] != "simulated";
    if is_due && report["totals"]["samples"].count() == 0 {
        Err("sampling was on, and gave no samples".into())
    } else {
        Ok(())
    }
}

pub fn pytorch(lab: &mut Lab) -> Conclusion {
    profile(lab, "torch", "auto", |stated, report| {
        // How many kernels a product takes is cuBLAS's choice, but an activation is one.
        let rounds = stated["rounds"].count();
        for (via_graph, how) in [(false, "direct"), (true, "replayed")] {
            let [products, activations] = ["multiply", "activate"].map(|name| launches_from(report, name, via_graph));
            if activations != rounds || products < rounds {
                return Err(format!(
                    "{rounds} {how} rounds gave {products} matrix multiplications and {activations} activations"
                ));
            }
        }
        require_samples(report)?;
        let version = stated["version"].text();
        let summary = format!("PyTorch {version}: direct and replayed kernels have their Python call sites");
        found(summary, json!({"version": version, "source": report["source"], "loss": report["loss"]}))
    })
}
