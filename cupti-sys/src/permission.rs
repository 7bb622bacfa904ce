//! Whether this process may sample, decided before CUPTI is asked.
//!
//! Without permission, enabling the sampler probably succeeds, and CUPTI then shuts itself down at the first launch,
//! which ends tracing too. So the answer comes from a launcher's trial, or else from the driver's own rule.

use std::ffi::OsString;

use rustix::thread::CapabilitySet;

use crate::CuptiError;
use crate::bindings::CUPTI_ERROR_INSUFFICIENT_PRIVILEGES;

/// A launcher leaves the outcome of its trial in this variable.
pub const TRIAL_VARIABLE: &str = "PPING_SAMPLING_TRIAL";
/// The user's value of it, which turns off the trial and the rule.
pub const SKIP: &str = "skip";

/// What the driver's rule goes by.
pub struct Credentials {
    /// The kernel module keeps the counters for administrators. `None` where it does not say, as on WSL.
    pub admin_only: Option<bool>,
    pub user: u32,
    capabilities: CapabilitySet,
    /// Capabilities in any other user namespace, as in a rootless container, mean nothing to the driver.
    pub is_in_first_namespace: bool,
    host: String,
}

impl Credentials {
    pub fn read() -> Self {
        let parameters = std::fs::read_to_string("/proc/driver/nvidia/params").unwrap_or_default();
        let admin_only = parameters.lines().find_map(|line| line.strip_prefix("RmProfilingAdminOnly:"));
        let maps_all_users = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
        Self {
            admin_only: admin_only.map(|value| value.trim() != "0"),
            user: rustix::process::geteuid().as_raw(),
            capabilities: rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective),
            is_in_first_namespace: std::fs::read_to_string("/proc/self/uid_map").map_or(true, maps_all_users),
            host: rustix::system::uname().nodename().to_string_lossy().replace(' ', "_"),
        }
    }

    pub fn has_sys_admin(&self) -> bool {
        self.capabilities.contains(CapabilitySet::SYS_ADMIN)
    }

    /// Only some drivers accept it, so it takes a trial.
    pub fn has_perfmon(&self) -> bool {
        self.capabilities.contains(CapabilitySet::PERFMON)
    }

    /// By the driver's rule, if its setting is known.
    pub fn may_sample(&self) -> Option<bool> {
        Some(!self.admin_only? || (self.has_sys_admin() && self.is_in_first_namespace))
    }

    /// The value of [`TRIAL_VARIABLE`] after a trial in a child of this process. It names who was tried, because Ray
    /// copies variables to other hosts, and a program may give up its privileges.
    pub fn after_trial(&self, outcome: Result<(), &str>) -> String {
        outcome.map_or_else(|cause| format!("{}{cause}", self.refusal_prefix()), |()| self.pass())
    }

    fn pass(&self) -> String {
        let Self { host, user, capabilities, is_in_first_namespace, .. } = self;
        format!("passed on {host} as {user}/{:x}/{is_in_first_namespace}", capabilities.bits())
    }

    fn refusal_prefix(&self) -> String {
        format!("refused on {}: ", self.host)
    }

    fn check(&self, trial: &str) -> Result<(), String> {
        if let Some(cause) = trial.strip_prefix(&self.refusal_prefix()) {
            return Err(cause.into());
        } else if trial == SKIP || trial == self.pass() || self.may_sample() != Some(false) {
            return Ok(());
        }
        let fix = CuptiError { call: "", code: CUPTI_ERROR_INSUFFICIENT_PRIVILEGES }.cause_and_fix();
        let lack = if self.has_sys_admin() { "CAP_SYS_ADMIN only within a user namespace" } else { "no CAP_SYS_ADMIN" };
        Err(format!("{fix} (RmProfilingAdminOnly is 1, and the process has {lack})"))
    }
}

/// The error gives the cause and the fix.
pub fn check(variable: impl Fn(&str) -> Option<OsString>) -> Result<(), String> {
    Credentials::read().check(&variable(TRIAL_VARIABLE).unwrap_or_default().to_string_lossy())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(admin_only: Option<bool>, capabilities: CapabilitySet, is_in_first_namespace: bool) -> Credentials {
        Credentials { admin_only, user: 0, capabilities, is_in_first_namespace, host: "a".into() }
    }

    #[test]
    fn restricted_counters_need_sys_admin_on_the_host() {
        let (admin, none) = (CapabilitySet::SYS_ADMIN, CapabilitySet::empty());
        assert!(process(Some(true), admin, true).check("").is_ok());
        assert!(process(Some(false), none, false).check("").is_ok());
        assert!(process(None, none, true).check("").is_ok());
        assert!(process(Some(true), none, true).check("").is_err());
        assert!(process(Some(true), admin, false).check("").unwrap_err().contains("user namespace"));
    }

    #[test]
    fn a_trial_holds_only_for_those_who_were_tried() {
        let tried = process(Some(true), CapabilitySet::PERFMON, true);
        let (passed, refused) = (tried.after_trial(Ok(())), tried.after_trial(Err("no")));
        assert_eq!((tried.check(&passed), tried.check(&refused)), (Ok(()), Err("no".into())));
        assert!(process(Some(true), CapabilitySet::empty(), true).check(&passed).is_err());
        let elsewhere =
            |admin_only| Credentials { host: "b".into(), ..process(admin_only, CapabilitySet::PERFMON, true) };
        assert!(elsewhere(Some(true)).check(&passed).is_err() && elsewhere(Some(false)).check(&refused).is_ok());
    }
}
