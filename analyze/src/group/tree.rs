//! The kernels under the stacks that launched them.

use foldhash::HashMap;
use sorting::SortRows;

use super::figures::{by_samples, of_kernel, of_part};
use crate::divide::divide_by_counts;
use crate::report::{CallSite, Figures, HostStack, Kernel, Report, Totals, TreeNode};
use crate::stalls;

/// The index of the node whose children are the outermost frames.
const ROOT: usize = 0;

/// From the outermost frame to each kernel, and under it to its warp states. If the report has the host profile, from each
/// thread to its states instead.
pub fn call_tree(report: &Report) -> Vec<TreeNode> {
    let root = TreeNode { kind: "", label: String::new(), figures: Figures::default(), children: Vec::new() };
    let mut builder = TreeBuilder { totals: &report.totals, nodes: vec![(ROOT, root)], children: HashMap::default() };
    if let Some(host) = &report.host {
        let totals = Totals { own_time_ns: Some(host.time_ns), ..Totals::default() };
        let mut builder = TreeBuilder { totals: &totals, ..builder };
        host.stacks.iter().for_each(|stack| builder.add_host_stack(stack));
        return builder.finish();
    }
    for kernel in &report.kernels {
        if kernel.call_sites.is_empty() {
            builder.add_launches(kernel, None);
        }
        kernel.call_sites.iter().for_each(|site| builder.add_launches(kernel, Some(site)));
    }
    builder.finish()
}

struct TreeBuilder<'a> {
    totals: &'a Totals,
    /// Each node comes after its parent, and with that parent's index.
    nodes: Vec<(usize, TreeNode)>,
    /// From a parent, and the kind and label of its child, to that child's index.
    children: HashMap<(usize, &'static str, String), usize>,
}

impl TreeBuilder<'_> {
    /// Adds the launches of one call site, or all of a kernel that has no call sites.
    fn add_launches(&mut self, kernel: &Kernel, site: Option<&CallSite>) {
        let figures =
            site.map_or_else(|| of_kernel(kernel), |site| of_part(site.launches, site.time_ns, &site.sampled));
        let frames = site.map_or(&[][..], CallSite::shown_frames);
        let graph = site.filter(|site| site.via_graph).map(|site| match site.frames.is_empty() {
            true => "replay of a CUDA graph",
            false => "captured into a CUDA graph",
        });
        let path = (frames.iter().rev().map(|frame| (frame.kind, frame.label())))
            .chain(frames.is_empty().then(|| ("unknown", "(no stack)".into())))
            .chain(graph.map(|words| ("graph", words.into())))
            .chain([("kernel", kernel.label.clone())]);
        let kernel_node = path.fold(ROOT, |parent, (kind, label)| self.add_to_child(parent, kind, label, &figures));

        // A site whose samples are an estimate shows the stalls of the whole kernel, and says so.
        let own_stalls = site.map_or(kernel.stalls.as_ref(), |site| {
            site.sampled.stalls.as_ref().filter(|_| !site.sampled.samples_estimated)
        });
        let Some(stalls) = own_stalls.or(kernel.stalls.as_ref()) else { return };
        let suffix = if own_stalls.is_some() { "" } else { " (all call sites)" };
        let parts = by_samples(&figures, divide_by_counts(figures.samples.unwrap_or(0), stalls.values().copied()));
        for (reason, part) in stalls.keys().zip(parts).filter(|(_, part)| part.samples != Some(0)) {
            let part = Figures { estimated: part.estimated || figures.estimated, ..part };
            self.add_to_child(kernel_node, "stall", format!("{}{suffix}", stalls::plain_words(reason)), &part);
        }
    }

    fn add_host_stack(&mut self, HostStack { thread, frames, state, samples, time_ns }: &HostStack) {
        let (time_ns, samples) = (Some(*time_ns), Some(*samples));
        let figures = Figures { time_ns, own_time_ns: time_ns, samples, time_estimated: true, ..Figures::default() };
        let frames = frames.iter().rev().map(|frame| (frame.kind, frame.label()));
        let path = [("thread", thread.to_string())].into_iter().chain(frames).chain([("state", state.clone())]);
        path.fold(ROOT, |parent, (kind, label)| self.add_to_child(parent, kind, label, &figures));
    }

    /// Returns the child's index.
    fn add_to_child(&mut self, parent: usize, kind: &'static str, label: String, figures: &Figures) -> usize {
        let child = *self.children.entry((parent, kind, label)).or_insert_with_key(|(.., label)| {
            let node = TreeNode { kind, label: label.clone(), figures: Figures::default(), children: Vec::new() };
            self.nodes.push((parent, node));
            self.nodes.len() - 1
        });
        self.nodes[child].1.figures.add(figures, self.totals);
        child
    }

    /// Moves each node into its parent, from the last to the first. Equal siblings stay in the order they were added.
    fn finish(mut self) -> Vec<TreeNode> {
        while let Some((parent, mut node)) = self.nodes.pop() {
            node.children.reverse();
            node.children.sort_rows_by_key(|child| child.figures.rank());
            match self.nodes.get_mut(parent) {
                Some((_, parent)) => parent.children.push(node),
                None => return node.children,
            }
        }
        Vec::new()
    }
}
