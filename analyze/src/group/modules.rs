//! The kernels by module, and within each module by operator.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::operators::{OperatorBranch, branches, parts};
use super::{Grouping, group};
use crate::report::{CallSite, Group, Kernel, ModuleName, ModuleRow, Report};

/// Finds the row of `--by module` that a call site counts in.
pub struct ModuleRows {
    has_several_models: bool,
}

impl ModuleRows {
    pub fn among(kernels: &[Kernel]) -> Self {
        let sites = kernels.iter().flat_map(|kernel| &kernel.call_sites);
        let models: BTreeSet<_> = sites.filter_map(|site| site.owner.model_class.as_ref()).collect();
        Self { has_several_models: models.len() > 1 }
    }

    pub fn of(&self, site: &CallSite) -> ModuleRow {
        let ModuleName { module_path, module_class, model_class } = &site.owner;
        let model = model_class.as_ref().filter(|_| self.has_several_models).map(|model| format!(" of {model}"));
        let detail = module_path.as_ref().and(module_class.clone()).map(|class| class + &model.unwrap_or_default());
        let label = site.module_label().unwrap_or_else(|| match (site.frames.is_empty(), site.via_graph) {
            (false, _) => "(outside any module)".into(),
            (true, true) => "(graph whose capture was not recorded)".into(),
            (true, false) => ModuleRow::default().label,
        });
        ModuleRow { label, detail }
    }
}

/// A row of `--by module`, with the part of each operator that ran in that module.
#[derive(Serialize)]
pub struct ModuleBranch {
    #[serde(flatten)]
    pub group: Group,
    pub operators: Vec<OperatorBranch>,
}

/// The operators are known only in a report that was made with [`crate::Options::by_operator`].
pub fn module_tree(report: &Report) -> Vec<ModuleBranch> {
    let (unknown, mut by_module) = (ModuleRow::default(), BTreeMap::<_, Vec<_>>::new());
    for (place, part) in parts(report) {
        by_module.entry(part.map_or(&unknown, |part| &part.module_row)).or_default().push((place, part));
    }
    let branch = |group: Group| {
        let own = by_module.get(&ModuleRow { label: group.label.clone(), detail: group.detail.clone() });
        ModuleBranch { operators: branches(report, own.into_iter().flatten().copied()), group }
    };
    group(report, Grouping::Module).into_iter().map(branch).collect()
}
