//! Turns CUPTI's PC records into ring records, and keeps count of what was lost on the way.

use foldhash::HashMap;
use wire::{Counter, Definition, Drain, Priority, Sample};

use super::buffer::SampleBuffer;
use crate::host;
use crate::profiler::Profiler;
use crate::sender::BulkLane;

const REASON_PREFIXES: [&[u8]; 2] = [b"smsp__pcsamp_warps_issue_stalled_", b"smsp__pcsamp_warp_stall_"];
/// Entries of CUPTI's table that count samples again instead of giving a reason.
const BOOKKEEPING: [&[u8]; 2] = [b"smsp__pcsamp_sample_count", b"smsp__pcsamp_samples_data_dropped"];

const NAME_LEAK_BYTES: usize = 64 << 20;

#[derive(Clone, Copy)]
struct Reason {
    name: u32,
    /// A `_not_issued` twin is a part of its base reason, and adds to no total.
    is_twin: bool,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    all: u64,
    dropped: u64,
    non_user: u64,
}

pub struct Publisher {
    reasons: HashMap<u32, Reason>,
    lane: BulkLane,
    drain: Drain,
    /// The header of the call before, and the samples seen in PC records since the session began.
    previous: Totals,
    listed_so_far: u64,
    listed_in_drain: u64,
    headers_in_drain: Vec<Totals>,
    /// Where CUPTI last kept each function's name, and how many bytes of names have appeared somewhere new.
    name_addresses: HashMap<u32, usize>,
    moved_name_bytes: usize,
}

impl Publisher {
    pub fn new(profiler: &Profiler, device: u32, period: u32, reasons: &[(u32, Vec<u8>)]) -> Self {
        let reasons = reasons.iter().filter(|(_, name)| !BOOKKEEPING.contains(&&name[..])).map(|(index, name)| {
            let short = REASON_PREFIXES.iter().find_map(|prefix| name.strip_prefix(*prefix)).unwrap_or(name);
            (*index, Reason { name: profiler.sender.text(short), is_twin: short.ends_with(b"_not_issued") })
        });
        Self {
            reasons: reasons.collect(),
            lane: BulkLane::new(Priority::Samples),
            drain: Drain { device, period, time: host::now(), ..Drain::default() },
            previous: Totals::default(),
            listed_so_far: 0,
            listed_in_drain: 0,
            headers_in_drain: Vec::new(),
            name_addresses: HashMap::default(),
            moved_name_bytes: 0,
        }
    }

    /// The next drain's samples cannot be from before now.
    pub fn nothing_ran(&mut self) {
        self.drain.time = host::now();
    }

    pub fn begin_drain(&mut self) {
        (self.drain.since, self.drain.time) = (self.drain.time, host::now());
        self.listed_in_drain = 0;
        self.headers_in_drain.clear();
    }

    pub fn publish(&mut self, profiler: &Profiler, buffer: &SampleBuffer, may_wait: bool) {
        let Profiler { sender, code, .. } = profiler;
        // The names are copied before anything can wait: CUPTI may free them when their module goes.
        let mut known = HashMap::default();
        let functions: Vec<u32> = (buffer.records())
            .map(|record| {
                // SAFETY: a name in a record that CUPTI has just returned is null or a C string.
                let name = unsafe { host::c_bytes(record.function_name) };
                let function = *known.entry((record.cubin_key, name)).or_insert_with(|| {
                    let function =
                        Definition::Function { name: sender.text(name), cubin: code.cubin_of_sample(record.cubin_key) };
                    sender.define(&function).unwrap_or(0)
                });
                let address = record.function_name as usize;
                if self.name_addresses.insert(function, address).is_some_and(|before| before != address) {
                    self.moved_name_bytes += name.len();
                }
                function
            })
            .collect();
        if self.moved_name_bytes > NAME_LEAK_BYTES {
            sender.warn("CUPTI seems to allocate function names again on each read of samples, 64 MB so far, and they cannot be freed safely. If the program's memory grows, use --mode trace");
        }
        let Drain { time, device, .. } = self.drain;
        for (record, function) in buffer.records().zip(functions) {
            for entry in record.reasons.iter().filter(|entry| entry.samples > 0) {
                let Some(reason) = self.reasons.get(&entry.pcSamplingStallReasonIndex) else { continue };
                let (pc, symbol_index, count) = (record.pc, record.symbol_index, entry.samples);
                let sent = self.lane.push(
                    &sender.memory,
                    &Sample { time, pc, device, function, symbol_index, reason: reason.name, count },
                    may_wait,
                );
                if !reason.is_twin {
                    self.listed_in_drain += u64::from(count);
                    if !sent {
                        sender.memory.count(Counter::LostSamples, count.into());
                    }
                }
            }
        }
        let header = buffer.header();
        self.headers_in_drain.push(Totals {
            all: header.totalSamples,
            dropped: header.droppedSamples,
            non_user: header.nonUsrKernelsTotalSamples,
        });
    }

    /// Returns whether the drain had any samples. One without is only told of if it `follows_launches`.
    pub fn end_drain(&mut self, profiler: &Profiler, follows_launches: bool) -> bool {
        let totals = self.totals_of_drain();
        let memory = &profiler.sender.memory;
        memory.count(Counter::LostSamples, totals.dropped);
        let had_samples = totals.all > 0 || self.listed_in_drain > 0;
        if had_samples || follows_launches {
            let drain = Drain { total: totals.all, dropped: totals.dropped, non_user: totals.non_user, ..self.drain };
            if !self.lane.push(memory, &drain, false) && had_samples {
                memory.count(Counter::LostRecords, 1);
            }
        }
        had_samples
    }

    /// CUPTI does not say whether its totals are per call or since the start, so the reading that agrees better with
    /// the PC records is taken.
    fn totals_of_drain(&mut self) -> Totals {
        let Some(&last) = self.headers_in_drain.iter().rfind(|header| header.all > 0) else { return Totals::default() };
        self.listed_so_far += self.listed_in_drain;
        let sum = |field: fn(&Totals) -> u64| self.headers_in_drain.iter().map(field).fold(0, u64::saturating_add);
        let per_call = Totals { all: sum(|t| t.all), dropped: sum(|t| t.dropped), non_user: sum(|t| t.non_user) };
        let misfit = |totals: Totals, listed: u64| {
            totals.all.saturating_sub(totals.dropped).saturating_sub(totals.non_user).abs_diff(listed)
        };
        let is_cumulative = misfit(last, self.listed_so_far) < misfit(per_call, self.listed_in_drain);
        let before = std::mem::replace(&mut self.previous, last);
        if !is_cumulative {
            return per_call;
        }
        Totals {
            all: last.all.saturating_sub(before.all),
            dropped: last.dropped.saturating_sub(before.dropped),
            non_user: last.non_user.saturating_sub(before.non_user),
        }
    }

    pub fn close(mut self, profiler: &Profiler) {
        self.lane.close(&profiler.sender.memory);
    }
}
