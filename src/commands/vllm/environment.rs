//! The variables that vLLM is started with.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use wire::settings::Recorded;

use super::options::Options;
use super::rivals;
use crate::installation::{installed_names, vllm_release};
use crate::launching::{INJECTION, NVTX_INJECTION};
use crate::output;
use crate::recording::Variables;

pub const PPING_LANG_RESULT: &str = "PPING_LANG_PCS_RESULT_FILE";
/// From this release on, vLLM has only the Ray executor that hands the whole environment to its workers.
const RAY_COPIES_ALL_FROM: (u32, u32) = (0, 35);

#[derive(Default)]
pub struct Environment(pub Vec<(&'static str, OsString)>);

impl Environment {
    pub fn injecting(vllm: &Path, library: &Path, options: &Options) -> Self {
        let mut environment = Self::default();
        // A copy that the user named stays: on Ray it may be the one path that every host has.
        let library = Variables::path(INJECTION).unwrap_or_else(|| library.to_owned());
        environment.set(INJECTION, &library);
        // The library complains about a bad value.
        let recorded = Variables::default().read("PPING_RECORD", str::parse::<Recorded>).unwrap_or_default();
        match rivals::other_library(NVTX_INJECTION, &library) {
            _ if !recorded.nvtx => {}
            Some(other) => output::say(&format!("NVTX ranges are not recorded: {NVTX_INJECTION} is set to {other}")),
            None => environment.set(NVTX_INJECTION, &library),
        }
        // They are part of the key of vLLM's compile cache, so they are set only where Ray's actors would lack ours.
        let has_old_executor = || vllm_release(vllm).is_some_and(|release| release < RAY_COPIES_ALL_FROM);
        if options.has_replicas_on_ray() || options.may_execute_on_ray() && has_old_executor() {
            environment.append("VLLM_RAY_EXTRA_ENV_VARS_TO_COPY", &[INJECTION, NVTX_INJECTION]);
            environment.append("VLLM_RAY_EXTRA_ENV_VAR_PREFIXES_TO_COPY", &["PPING_"]);
        }
        // An allow-list: setting it where it was unset would switch every other plugin off.
        if std::env::var_os("VLLM_PLUGINS").is_some() {
            environment.append("VLLM_PLUGINS", &["pping_cupti"]);
        }
        environment
    }

    pub fn set(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.0.push((name, value.into()));
    }

    fn append(&mut self, name: &'static str, items: &[&str]) {
        let mut list = std::env::var_os(name).unwrap_or_default();
        for item in items {
            if !list.to_string_lossy().split(',').any(|listed| listed == *item) {
                list.push(if list.is_empty() { "" } else { "," });
                list.push(item);
            }
        }
        self.set(name, list);
    }

    /// Tells the plugin on which host the socket is, since Ray copies variables to other hosts.
    pub fn mark_private(&mut self, socket: &Path) {
        let mut place = OsString::from(format!("{}:", rustix::system::uname().nodename().to_string_lossy()));
        place.push(socket);
        self.set("PPING_PRIVATE_SOCKET", place);
    }

    /// Makes pping-lang's dashboard read our file and its sampler leave CUPTI alone. Returns the file's path.
    pub fn feed_pping_lang(&mut self, vllm: &Path, folder: &Path) -> Option<PathBuf> {
        let chosen = Variables::path(PPING_LANG_RESULT).and_then(|path| std::path::absolute(path).ok());
        let result = chosen.or_else(|| has_pping_lang(vllm).then(|| folder.join("pping-lang.json")))?;
        self.set("PPING_LANG_ENABLE_PCS", "1");
        self.set("PPING_LANG_PCS_CUDA_WAIT_S", "0");
        self.set(PPING_LANG_RESULT, &result);
        Some(result)
    }
}

fn has_pping_lang(vllm: &Path) -> bool {
    let is_its =
        |name: &String| name == "pping_lang" || name.starts_with("pping_lang-") && name.ends_with(".dist-info");
    installed_names(vllm).iter().any(is_its)
}
