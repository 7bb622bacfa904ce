//! Advice for kernels that are written in Triton, whose authors set no threads, registers or shared memory.

use super::Subject;
use crate::report::Kernel;

const INDUCTOR: &str = " Inductor chooses these settings itself; with TORCHINDUCTOR_COORDINATE_DESCENT_TUNING=1 it searches for better ones.";

impl Subject<'_> {
    pub(super) fn in_its_language(&self, cuda: &'static str, triton: &'static str) -> &'static str {
        if self.kernel.is_triton() { triton } else { cuda }
    }
}

/// Advice about a Triton kernel's settings goes on to say what they are now.
pub fn with_configuration(advice: &str, kernel: &Kernel) -> String {
    let is_about_settings = ["num_warps", "num_stages", "block sizes"].iter().any(|word| advice.contains(word));
    let hottest = kernel.variants.first().filter(|_| is_about_settings);
    let Some(settings) = hottest.and_then(|variant| kernel.triton_label(variant)) else { return advice.into() };
    let chooser = if kernel.library.as_deref() == Some("Inductor") { INDUCTOR } else { "" };
    format!("{advice} The kernel mostly runs with {settings}.{chooser}")
}
