//! A kernel's samples by instruction and by source line: where warps wait, and what they wait for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use sorting::SortRows;
use symbolize::Location;

use super::body::Bodies;
use crate::code::{Analysis, ModuleCode, why_no_line};
use crate::report::{Access, Caller, Cause, Instruction, Line, LineCause, Stalls};
use crate::stalls;

#[derive(Default)]
pub struct Rows {
    pub instructions: Vec<Instruction>,
    pub lines: Vec<Line>,
    pub lines_missing: Option<String>,
}

pub fn rows(name: &str, bodies: &Bodies) -> Rows {
    let mut rows = Rows::default();
    let mut lines = BTreeMap::<(&str, u32), LineTally>::new();
    let mut most_without_line = 0;
    for (&hash, body) in bodies {
        let sampled = body.stalls().into_iter().map(|(pc, stalls)| {
            (pc, Instruction { samples: stalls::total(&stalls), stalls, ..Instruction::default() })
        });
        let mut by_pc: BTreeMap<u64, Instruction> = sampled.collect();
        if let Some(analysis) = (!by_pc.is_empty()).then(|| body.analysis(name)).flatten() {
            blame(&analysis, &mut by_pc);
        }
        for (pc, mut row) in by_pc {
            let locate = |pc| body.code?.locate(name, pc);
            (row.pc, row.module) = (pc, hash.map(str::to_owned));
            row.sass = body.code.and_then(|code| code.sass(name, pc)).map(str::to_owned);
            if let Some((code, at)) = body.code.zip(locate(pc)) {
                (row.file, row.line) = (Some(at.file.to_owned()), Some(at.line));
                let causes = row.waits_on.iter().filter_map(|cause| Some((locate(cause.pc)?, cause.samples)));
                lines.entry((at.file, at.line)).or_default().add(
                    code,
                    at,
                    code.outermost_caller(name, pc),
                    causes,
                    &row,
                );
            } else if row.samples > most_without_line {
                (most_without_line, rows.lines_missing) = (row.samples, Some(why_no_line(hash, body.code, name, pc)));
            }
            rows.instructions.push(row);
        }
    }
    rows.instructions.sort_rows_by_key(|row| Reverse((row.samples, row.blamed)));
    rows.lines = lines.into_iter().map(|((file, line), tally)| tally.row(file, line)).collect();
    rows.lines.sort_rows_by_key(|row| Reverse((row.samples, row.blamed)));
    rows
}

/// Every stall sample is blamed once: on the instruction that it waited for, or else where it was taken.
fn blame(analysis: &Analysis, rows: &mut BTreeMap<u64, Instruction>) {
    let program = &analysis.program;
    let located = || rows.iter().filter_map(|(&pc, row)| Some((program.index_of(pc)?, &row.stalls)));
    let waits: Vec<_> = located()
        .flat_map(|(instruction, stalls)| {
            stalls.iter().map(move |(reason, &samples)| sass::Stall { instruction, reason, samples })
        })
        .collect();
    let issued: Vec<_> = located().map(|(instruction, stalls)| (instruction, stalls::issued(stalls))).collect();
    let moves = program.blame(&waits, &issued);

    rows.values_mut().for_each(|row| (row.blamed, row.untraced) = (Some(stalls::stalled(&row.stalls)), Some(0)));
    let change =
        |figure: &mut Option<u64>, by: fn(u64, u64) -> u64, samples| *figure = Some(by(figure.unwrap_or(0), samples));
    for sass::Blame { waiter, cause, samples, .. } in moves.into_iter().filter(|moved| moved.samples > 0) {
        let waiter = rows.entry(program.instructions()[waiter].pc).or_default();
        let Some(pc) = cause.map(|cause| program.instructions()[cause].pc) else {
            change(&mut waiter.untraced, u64::saturating_add, samples);
            continue;
        };
        change(&mut waiter.blamed, u64::saturating_sub, samples);
        match waiter.waits_on.iter_mut().find(|cause| cause.pc == pc) {
            Some(cause) => cause.samples = cause.samples.saturating_add(samples),
            None => waiter.waits_on.push(Cause { pc, samples }),
        }
        let cause = rows.entry(pc).or_insert_with(|| Instruction { untraced: Some(0), ..Instruction::default() });
        change(&mut cause.blamed, u64::saturating_add, samples);
    }
    for (&pc, row) in rows {
        row.waits_on.sort_rows_by_key(|cause| Reverse(cause.samples));
        if let Some(index) = program.index_of(pc) {
            row.pipe = Some(roofline::classify(&program.instructions()[index].opcode, analysis.architecture).pipe);
            let mut accesses = analysis.accesses_of(index..index + 1).iter().map(access);
            (row.access, row.copy_store) = (accesses.next(), accesses.next());
        }
    }
}

pub fn access(access: &sass::Access) -> Access {
    Access {
        space: match access.space {
            sass::Space::Global => "global",
            sass::Space::Shared => "shared",
            sass::Space::Local => "local",
            sass::Space::Generic => "generic",
        },
        is_store: access.is_store,
        bytes_per_lane: access.bytes_per_lane,
        transactions: access.pattern.map(|pattern| pattern.transactions),
        ideal_transactions: access.pattern.map(|pattern| pattern.ideal),
        lane_stride: access.pattern.and_then(|pattern| pattern.lane_stride),
        has_runtime_stride: access.has_parameter_stride,
    }
}

#[derive(Default)]
struct LineTally<'a> {
    text: Option<&'a str>,
    stalls: Stalls,
    blamed: Option<u64>,
    untraced: Option<u64>,
    causes: BTreeMap<(&'a str, u32), u64>,
    callers: BTreeMap<(&'a str, u32), (Option<&'a str>, u64)>,
}

impl<'a> LineTally<'a> {
    fn add(
        &mut self,
        code: &'a ModuleCode,
        at: Location,
        caller: Option<Location<'a>>,
        causes: impl Iterator<Item = (Location<'a>, u64)>,
        row: &Instruction,
    ) {
        let sum = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        self.text = self.text.or_else(|| code.text(at));
        (self.blamed, self.untraced) = (sum(self.blamed, row.blamed), sum(self.untraced, row.untraced));
        stalls::merge(&mut self.stalls, &row.stalls);
        for (cause, samples) in causes {
            let total = self.causes.entry((cause.file, cause.line)).or_default();
            *total = total.saturating_add(samples);
        }
        if let Some(caller) = caller {
            let (_, samples) = self.callers.entry((caller.file, caller.line)).or_insert((code.text(caller), 0));
            *samples = samples.saturating_add(row.samples);
        }
    }

    fn row(self, file: &str, line: u32) -> Line {
        let callers = self.callers.into_iter();
        let mut inlined_at: Vec<_> = callers
            .map(|((file, line), (text, samples))| Caller {
                file: file.into(),
                line,
                text: text.map(Into::into),
                samples,
            })
            .collect();
        inlined_at.sort_rows_by_key(|caller| Reverse(caller.samples));
        let mut waits_on: Vec<_> = self
            .causes
            .into_iter()
            .map(|((file, line), samples)| LineCause { file: file.into(), line, samples })
            .collect();
        waits_on.sort_rows_by_key(|cause| Reverse(cause.samples));
        let Self { text, stalls, blamed, untraced, .. } = self;
        Line {
            file: file.into(),
            line,
            text: text.map(Into::into),
            samples: stalls::total(&stalls),
            stalls,
            blamed,
            untraced,
            waits_on,
            inlined_at,
        }
    }
}
