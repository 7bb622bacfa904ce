//! The counters that instructions set and wait on, and the search from a wait back to what set its counter.
//!
//! An instruction holds one scoreboard until its result is written, and one until its sources are read. The search goes
//! backwards along every path, through loops and calls, and collects the instructions that hold an awaited scoreboard.
//! A path ends at an earlier wait on the same scoreboard. Operations that finish in order may share a scoreboard that
//! only the last one holds, and then only that one is found.

use foldhash::{HashMap, HashSet};

use crate::blocks::{Ending, Node};
use crate::decode::{Text, has_modifier, mnemonic};
use crate::graph::{Budget, reversed};
use crate::lanes::{Value, WarpFacts, low_bits};
use crate::memory::{MemoryAction, MemoryOpcode, Space};
use crate::operand::{self, Predicate};

/// Six scoreboards, and the counter of warpgroup matrix operations.
const COUNTERS: usize = 7;
const WARPGROUP: usize = 6;
const MAX_SEARCH_STEPS: usize = 2048;
/// Blocks that may be visited for each block, in all, to find the returns of the subroutines.
const RETURN_STEPS_PER_BLOCK: usize = 16;
/// An address within a block's shared memory has no more bits.
const SHARED_ADDRESS_BITS: u8 = 18;

/// The kind of operation that a stall reason waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Wait {
    Long,
    Short,
    Warpgroup,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Goes through the L1 and texture unit.
    Memory,
    /// A generic address, which may be a shared one.
    AnyMemory,
    /// `LDGSTS`, which sets no counter for its result.
    AsyncCopy,
    /// `LDGDEPBAR`, which sets one for the copies before it.
    Commit,
    /// Tests an `mbarrier`.
    BarrierTest,
    BulkLoad,
    WarpgroupMultiply,
    Other,
}

#[derive(Debug, Clone, Copy)]
struct Control {
    role: Role,
    /// The counter held until the result is written.
    result: Option<u8>,
    /// The counter held until the sources are read.
    sources: Option<u8>,
    /// For each counter that it waits on, how many operations may still be pending.
    waits: [Option<u8>; COUNTERS],
    /// A `DEPBAR`, whose stall can show on the instruction after it.
    is_explicit_wait: bool,
}

#[derive(Debug)]
pub(crate) struct Scoreboard {
    controls: Vec<Control>,
    /// For each counter, the instructions that set it or wait on it.
    events: [Vec<usize>; COUNTERS],
    /// Copies and commits, and warpgroup multiplications.
    grouped: Vec<usize>,
    /// For each block, those that can run just before it, through calls and returns.
    predecessors: Vec<Vec<usize>>,
    /// The `mbarrier` of each test, where its address is known, and the bulk loads that signal each.
    tested: HashMap<usize, u32>,
    signallers: HashMap<u32, Vec<usize>>,
}

impl Control {
    fn new(text: &Text<'_>, encoding: Option<u128>) -> Control {
        let field = |shift: u32, bits: u8| encoding.map(|word| (word >> shift) as u8 & low_bits(bits) as u8);
        let runs = text.guard != Predicate::TRUE.opposite();
        let counter = |shift| field(shift, 3).filter(|&counter| runs && usize::from(counter) < WARPGROUP);
        let mask = field(116, 6).unwrap_or(0);
        let mut control = Control {
            role: role(text.opcode),
            result: counter(110),
            sources: counter(113),
            waits: std::array::from_fn(|counter| (mask >> counter & 1 == 1).then_some(0)),
            is_explicit_wait: mnemonic(text.opcode) == "DEPBAR" || text.opcode.starts_with("WARPGROUP.DEPBAR"),
        };
        if control.role == Role::WarpgroupMultiply && text.operands.ends_with("gsb0") {
            control.result = Some(WARPGROUP as u8);
        }
        if control.is_explicit_wait {
            control.read_explicit_wait(text);
        }
        control
    }

    /// Reads operands such as `SB1, 0x2, {4,3}`: at most two pending on 1, and none on 4 and 3.
    fn read_explicit_wait(&mut self, text: &Text<'_>) {
        let scoreboard = |digit: &str| digit.parse().ok().filter(|&counter: &usize| counter < WARPGROUP);
        let mut operands = text.operands();
        let counted = operands
            .next()
            .and_then(|name| if name == "gsb0" { Some(WARPGROUP) } else { scoreboard(name.strip_prefix("SB")?) });
        if let (Some(counter), Some(pending)) = (counted, operands.next().and_then(operand::number)) {
            self.waits[counter].get_or_insert(pending.min(63) as u8);
        }
        let listed = text.operands.split_once('{').map_or("", |(_, list)| list).split([',', '}']);
        listed.filter_map(|digit| scoreboard(digit.trim())).for_each(|counter| self.waits[counter] = Some(0));
    }

    fn sets(&self, counter: usize) -> bool {
        [self.result, self.sources].contains(&Some(counter as u8))
    }

    fn can_cause(&self, wait: Wait) -> bool {
        match self.role {
            Role::Memory | Role::AsyncCopy | Role::Commit | Role::BulkLoad => wait == Wait::Long,
            Role::AnyMemory | Role::BarrierTest => wait != Wait::Warpgroup,
            Role::WarpgroupMultiply => wait == Wait::Warpgroup,
            Role::Other => wait == Wait::Short,
        }
    }
}

fn role(opcode: &str) -> Role {
    if let Some(MemoryOpcode { space, action, .. }) = MemoryOpcode::of(opcode) {
        return match (space, action) {
            (_, MemoryAction::CopyToShared) => Role::AsyncCopy,
            (Space::Shared, _) | (_, MemoryAction::Remote) => Role::Other,
            (Space::Global | Space::Local, _) => Role::Memory,
            (Space::Generic, _) => Role::AnyMemory,
        };
    }
    match mnemonic(opcode) {
        "TEX" | "TLD" | "TLD4" | "TXD" | "TXQ" | "TMML" | "SULD" | "SUST" | "SUATOM" | "SURED" | "CCTL" | "CCTLL"
        | "UTMASTG" | "UTMAREDG" | "UTMACMDFLUSH" => Role::Memory,
        "LDGDEPBAR" => Role::Commit,
        "SYNCS" if has_modifier(opcode, "PHASECHK") => Role::BarrierTest,
        "UTMALDG" => Role::BulkLoad,
        "UBLKCP" if opcode.starts_with("UBLKCP.S.") => Role::BulkLoad,
        "UBLKCP" => Role::Memory,
        name if name.ends_with("GMMA") => Role::WarpgroupMultiply,
        _ => Role::Other,
    }
}

/// How far back along one path operations can still be pending.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Window {
    /// The latest operations, which the waiter lets run on.
    skip: u8,
    /// The operations that waits nearer to the waiter have left pending.
    left: Option<u8>,
}

impl Scoreboard {
    pub fn new<'a>(
        texts: impl Iterator<Item = (u64, &'a Text<'a>)>,
        code: &[u8],
        nodes: &[Node],
        facts: Option<&WarpFacts>,
    ) -> Scoreboard {
        let encoding = |pc: u64| Some(u128::from_le_bytes(*code.get(usize::try_from(pc).ok()?..)?.first_chunk()?));
        let controls: Vec<_> = texts.map(|(pc, text)| Control::new(text, encoding(pc))).collect();
        let those =
            |test: &dyn Fn(&Control) -> bool| (0..controls.len()).filter(|&at| test(&controls[at])).collect::<Vec<_>>();
        let addresses = |at: usize| facts?.addresses.get(&at);
        let known = |address: Value| {
            (address.is_uniform() && address.known >= SHARED_ADDRESS_BITS)
                .then(|| address.base & low_bits(SHARED_ADDRESS_BITS))
        };
        let mut signallers = HashMap::<_, Vec<_>>::default();
        for load in those(&|control| control.role == Role::BulkLoad) {
            if let Some(barrier) = addresses(load).and_then(|addresses| known(addresses.beside_first?)) {
                signallers.entry(barrier).or_default().push(load);
            }
        }
        let tests = those(&|control| control.role == Role::BarrierTest).into_iter();
        Scoreboard {
            events: std::array::from_fn(|counter| {
                those(&|control| control.sets(counter) || control.waits[counter].is_some())
            }),
            grouped: those(&|control| matches!(control.role, Role::AsyncCopy | Role::Commit | Role::WarpgroupMultiply)),
            predecessors: predecessors(nodes),
            tested: tests.filter_map(|test| Some((test, known(addresses(test)?.first)?))).collect(),
            signallers,
            controls,
        }
    }

    /// The instructions that `waiter` can be waiting for, in order. None if the search finds none or gives up.
    pub fn causes(&self, nodes: &[Node], waiter: usize, wait: Wait) -> Vec<usize> {
        let search = |waiter| Search { scoreboard: self, nodes, budget: Budget(MAX_SEARCH_STEPS) }.causes(waiter, wait);
        let follows_wait = (1..self.controls.len()).contains(&waiter) && self.controls[waiter - 1].is_explicit_wait;
        match search(waiter) {
            Some(causes) if causes.is_empty() && follows_wait => search(waiter - 1),
            causes => causes,
        }
        .unwrap_or_default()
    }
}

fn predecessors(nodes: &[Node]) -> Vec<Vec<usize>> {
    let mut successors: Vec<Vec<_>> = nodes.iter().map(|node| node.local_successors().collect()).collect();
    let mut returns = HashMap::default();
    let mut budget = Budget(nodes.len() * RETURN_STEPS_PER_BLOCK);
    for (block, node) in nodes.iter().enumerate() {
        let Some(callee) = node.callee() else { continue };
        let found = returns.entry(callee).or_insert_with(|| returns_of(nodes, callee, &mut budget));
        if let Some(found) = found.as_ref().filter(|found| budget.spend(found.len()).is_some()) {
            successors[block] = vec![callee];
            found.iter().for_each(|&last| successors[last].extend(node.next));
        }
    }
    reversed(&successors)
}

fn returns_of(nodes: &[Node], entry: usize, budget: &mut Budget) -> Option<Vec<usize>> {
    let (mut seen, mut pending) = (HashSet::default(), vec![entry]);
    while let Some(block) = pending.pop() {
        budget.spend(1)?;
        if seen.insert(block) {
            pending.extend(nodes[block].local_successors());
        }
    }
    Some(seen.into_iter().filter(|&block| nodes[block].ending == Ending::Return).collect())
}

struct Search<'a> {
    scoreboard: &'a Scoreboard,
    nodes: &'a [Node],
    budget: Budget,
}

impl Search<'_> {
    fn causes(&mut self, waiter: usize, wait: Wait) -> Option<Vec<usize>> {
        let Scoreboard { controls, events, .. } = self.scoreboard;
        let (mut results, mut sources) = (Vec::new(), Vec::new());
        for (counter, pending) in controls.get(waiter)?.waits.into_iter().enumerate() {
            let Some(skip) = pending else { continue };
            self.walk(waiter, &events[counter], Window { skip, left: None }, |at, mut window| {
                let control = &controls[at];
                if control.sets(counter) {
                    if window.skip == 0 && control.can_cause(wait) {
                        if control.result == Some(counter as u8) { &mut results } else { &mut sources }.push(at);
                    }
                    window = Window { skip: window.skip.saturating_sub(1), left: window.left.map(|left| left - 1) };
                }
                window.left = window.left.into_iter().chain(control.waits[counter]).min();
                window.left.is_none_or(|left| left > window.skip).then_some(window)
            })?;
        }
        // Reading sources takes far less time than delivering a result.
        let mut causes = Vec::new();
        let is_for_results = !results.is_empty();
        for setter in if is_for_results { results } else { sources } {
            let behind = if is_for_results { self.behind(setter, wait)? } else { Vec::new() };
            causes.extend(if behind.is_empty() { vec![setter] } else { behind });
        }
        causes.sort_unstable();
        causes.dedup();
        Some(causes)
    }

    /// The operations that `setter` stands for, if it stands for others.
    fn behind(&mut self, setter: usize, wait: Wait) -> Option<Vec<usize>> {
        let Scoreboard { controls, grouped, tested, signallers, .. } = self.scoreboard;
        let (member, mut members) = match controls[setter].role {
            Role::Commit => (Role::AsyncCopy, Vec::new()),
            Role::WarpgroupMultiply => (Role::WarpgroupMultiply, vec![setter]),
            Role::BarrierTest if wait == Wait::Long => {
                let loads =
                    tested.get(&setter).and_then(|barrier| signallers.get(barrier)).map_or(&[][..], Vec::as_slice);
                return self.budget.spend(loads.len()).map(|()| loads.to_vec());
            }
            _ => return Some(Vec::new()),
        };
        self.walk(setter, grouped, Window { skip: 0, left: None }, |at, window| {
            let closes_group = controls[at].role == controls[setter].role && controls[at].result.is_some();
            if !closes_group && controls[at].role == member {
                members.push(at);
            }
            (!closes_group).then_some(window)
        })?;
        Some(members)
    }

    /// Visits `events` backwards from `start` on every path, until `visit` ends that path.
    fn walk(
        &mut self,
        start: usize,
        events: &[usize],
        window: Window,
        mut visit: impl FnMut(usize, Window) -> Option<Window>,
    ) -> Option<()> {
        let mut seen = HashSet::default();
        let mut pending = vec![(self.nodes.partition_point(|node| node.instructions.end <= start), start, window)];
        'paths: while let Some((block, end, mut window)) = pending.pop() {
            let earlier = events[..events.partition_point(|&at| at < end)].iter().rev();
            for &at in earlier.take_while(|&&at| at >= self.nodes[block].instructions.start) {
                self.budget.spend(1)?;
                let Some(narrowed) = visit(at, window) else { continue 'paths };
                window = narrowed;
            }
            for &before in &self.scoreboard.predecessors[block] {
                self.budget.spend(1)?;
                if seen.insert((before, window)) {
                    pending.push((before, self.nodes[before].instructions.end, window));
                }
            }
        }
        Some(())
    }
}
