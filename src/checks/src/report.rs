//! The report of a profiled child, as the checks read it: from `report.json`, like any other user.

use std::ops::Deref;
use std::path::Path;

use serde_json::Value;

use crate::observed::Lenient;

/// As `PPING_NVDISASM`, this leaves SASS out.
pub const NO_NVDISASM: &str = "/dev/null";

#[derive(Clone, Default)]
pub struct Report(Value);

impl Report {
    pub fn read(capture: &Path) -> Result<Self, String> {
        let bytes = std::fs::read(capture.join(capture::REPORT_FILE));
        let bytes = bytes.map_err(|error| format!("there is no report: {error}"))?;
        serde_json::from_slice(&bytes).map(Self).map_err(|error| format!("the report cannot be read: {error}"))
    }

    /// The hottest comes first.
    pub fn kernels(&self) -> &[Value] {
        self["kernels"].list()
    }

    pub fn kernel(&self, name: &str) -> Result<&Value, String> {
        self.kernels().iter().find(|kernel| kernel["name"] == name).ok_or(format!("{name} is not in the report"))
    }

    /// Its notes, to follow a sentence that says what is wrong with it.
    pub fn notes(&self) -> String {
        // That the self-test itself turned nvdisasm off is no cause of a failure.
        let notes = self["source"]["notes"].list().iter().filter(|note| !note.text().contains(NO_NVDISASM));
        notes.map(|note| format!(". Note: {}", note.text())).collect()
    }

    /// For `auto`, any mode will do.
    pub fn has_run(&self, mode: &str) -> bool {
        self["source"]["modes"].list().iter().any(|ran| mode == "auto" || ran == mode)
    }

    /// A report says nothing about a mode that did not run, and its notes say why.
    pub fn require_mode(&self, mode: &str) -> Result<(), String> {
        if self.has_run(mode) { Ok(()) } else { Err(format!("mode {mode} could not run here{}", self.notes())) }
    }

    pub fn require_no_loss(&self) -> Result<(), String> {
        let amounts = self["loss"].as_object().into_iter().flatten();
        let lost = amounts.filter(|(_, amount)| amount.count() > 0 || **amount == true);
        let lost: Vec<_> = lost.map(|(what, amount)| format!("{what}: {amount}")).collect();
        if lost.is_empty() { Ok(()) } else { Err(format!("data was lost: {}", lost.join(", "))) }
    }
}

impl Deref for Report {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}
