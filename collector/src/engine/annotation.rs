//! What programs say through `pping_annotate`: see `docs/reference/annotations.md`.

use std::collections::BTreeMap;

use capture::{Load, LoadedModules, Milestone, Model, ModuleGroup, ProcessId, RequestEvent, Served, Step};
use serde::Deserialize;
use serde_json::Number;

use super::wall_times::WallTimes;
use crate::batcher::Batcher;
use crate::catalog::Catalog;

const MAX_TEXT_BYTES: usize = 256;
/// Layers that are alike share a group, so a large model has a few dozen.
const MAX_MODULE_GROUPS: usize = 2048;
/// A time that is further than this from its annotation's is in another unit or on another clock.
const FURTHEST_NS: u64 = 7 * 86_400_000_000_000;

#[derive(Deserialize)]
pub struct Annotation {
    role: Option<String>,
    rank: Option<u32>,
    world_size: Option<u32>,
    parallel: Option<BTreeMap<String, Option<u32>>>,
    model: Option<Model>,
    modules: Option<ModulesPart>,
    pub triton: Option<super::triton::Compiled>,
    step: Option<StepDetails>,
    requests: Option<Vec<Event>>,
    pub idle: Option<bool>,
}

/// The description of a model's modules, or a part of a long one.
#[derive(Deserialize)]
struct ModulesPart {
    model: String,
    /// How many groups the earlier parts had.
    #[serde(default)]
    first: usize,
    groups: Vec<ModuleGroup>,
}

impl ModulesPart {
    /// The description so far. There is none if a part is missing or there are too many, since its sums would be wrong.
    fn after(&self, earlier: Option<LoadedModules>) -> Option<LoadedModules> {
        let mut groups = earlier.map(|earlier| earlier.groups).unwrap_or_default();
        if groups.len() < self.first || self.first + self.groups.len() > MAX_MODULE_GROUPS {
            return None;
        }
        groups.splice(self.first.., self.groups.iter().cloned());
        Some(LoadedModules { model: self.model.clone(), groups })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StepDetails {
    context: Option<u64>,
    attended: Option<u64>,
    squared: Option<u64>,
    padded_tokens: Option<u64>,
    fresh: bool,
    ids: Vec<String>,
    prefill: Vec<u32>,
    decode: Vec<u32>,
}

#[derive(Deserialize)]
struct Event {
    id: String,
    event: String,
    time: Option<Number>,
    prompt_tokens: Option<u32>,
    output_tokens: Option<u32>,
    front_end_ns: Option<u64>,
}

fn cut(text: &str) -> &str {
    &text[..(0..=MAX_TEXT_BYTES.min(text.len())).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0)]
}

impl Annotation {
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        // serde would also take an array of the fields.
        if !json.trim_ascii_start().starts_with(b"{") {
            return Err("it is not a JSON object".into());
        }
        serde_json::from_slice(json).map_err(|error| cut(&error.to_string()).to_owned())
    }

    pub fn describe(&self, process: ProcessId, catalog: &mut Catalog) {
        let Self { role, rank, world_size, parallel, model, .. } = self;
        if role.is_some() || rank.is_some() || world_size.is_some() || parallel.is_some() {
            catalog.update_member(process, |member| {
                let known = &mut member.annotated;
                known.role = role.as_deref().map(|role| cut(role).to_owned()).or(known.role.take());
                (known.rank, known.world_size) = (rank.or(known.rank), world_size.or(known.world_size));
                if let Some(parallel) = parallel {
                    known.parallel =
                        parallel.iter().filter_map(|(kind, rank)| Some((kind.clone(), (*rank)?))).collect();
                }
            });
        }
        if model.is_some() {
            catalog.update_process(process, |process| process.model = model.clone());
        }
        if let Some(part) = &self.modules {
            catalog.update_process(process, |process| process.modules = part.after(process.modules.take()));
        }
    }

    /// Adds the events that make sense. The error is about the first that does not.
    pub fn add_events(
        &self,
        process: ProcessId,
        made: wire::Annotation,
        times: &WallTimes,
        batcher: &mut Batcher,
    ) -> Result<(), String> {
        let step = self.step.as_ref().map_or(Ok(()), |step| step.add(process, made, batcher));
        self.requests
            .iter()
            .flatten()
            .map(|event| event.add(process, made.time, times, batcher))
            .fold(step, Result::and)
    }
}

impl StepDetails {
    fn add(&self, process: ProcessId, made: wire::Annotation, batcher: &mut Batcher) -> Result<(), String> {
        let wire::Annotation { time, step, .. } = made;
        if step == 0 {
            return Err("it has `step`, but no step has begun".into());
        }
        if [&self.prefill, &self.decode].iter().any(|list| !list.is_empty() && list.len() != self.ids.len()) {
            return Err("`prefill` and `decode` must be as long as `ids`".into());
        }
        let [context, attended, squared, padded_tokens] =
            [self.context, self.attended, self.squared, self.padded_tokens].map(Option::unwrap_or_default);
        let load = Load { context, attended, squared, padded_tokens, ..Load::default() };
        if load != Load::default() || self.fresh {
            batcher.batch.steps.push(Step { process, number: step, load, is_fresh: self.fresh, ..Step::default() });
        }
        for (index, id) in self.ids.iter().enumerate() {
            let [prefill_tokens, decode_tokens] =
                [&self.prefill, &self.decode].map(|list| list.get(index).copied().unwrap_or(0));
            let request = batcher.request(cut(id));
            batcher.batch.served.push(Served { process, step, time, request, prefill_tokens, decode_tokens });
        }
        Ok(())
    }
}

impl Event {
    fn add(&self, process: ProcessId, made_at: u64, times: &WallTimes, batcher: &mut Batcher) -> Result<(), String> {
        let named = Milestone::NAMES.iter().find(|(_, name)| *name == self.event);
        let &(milestone, _) = named.ok_or_else(|| format!("{:?} is not a request's event", cut(&self.event)))?;
        let nanoseconds = |time: &Number| time.as_u64().unwrap_or_else(|| time.as_f64().unwrap_or(0.0) as u64);
        let stated = self.time.as_ref().map(nanoseconds);
        let time = stated.map_or(made_at, |time| times.of_host(time, made_at));
        if time.abs_diff(made_at) > FURTHEST_NS {
            return Err("a request's `time` is not in nanoseconds since 1970".into());
        }
        let (prompt_tokens, output_tokens) = (self.prompt_tokens.unwrap_or(0), self.output_tokens.unwrap_or(0));
        let request = batcher.request(cut(&self.id));
        let mut front_end = self.front_end_ns.unwrap_or(0).min(FURTHEST_NS);
        if let Some(arrived) = stated.filter(|_| front_end > 0) {
            // The plugins take it from two readings of the wall clock.
            front_end = times.of_host(arrived.saturating_add(front_end), made_at).saturating_sub(time);
        }
        let event = RequestEvent { process, time, request, milestone, prompt_tokens, output_tokens, front_end };
        batcher.batch.request_events.push(event);
        Ok(())
    }
}

/// No command shows requests yet, so their rows are checked here.
#[cfg(test)]
mod tests {
    use super::*;

    const NOW: u64 = 1_800_000_000_000_000_000;

    fn add(json: &str, batcher: &mut Batcher) -> Result<(), String> {
        let made = wire::Annotation { time: NOW, step: 7, ..Default::default() };
        Annotation::parse(json.as_bytes())?.add_events(ProcessId(1), made, &WallTimes::new(0), batcher)
    }

    #[test]
    fn a_steps_requests_and_their_events_share_ids() {
        let (mut batcher, long) = (Batcher::new(), "€".repeat(100));
        add(&format!(r#"{{"step": {{"context": 9, "ids": ["a", "{long}"], "decode": [1, 2]}}}}"#), &mut batcher)
            .unwrap();
        let events = r#"{"requests": [{"id": "b", "event": "arrived", "time": 1799999999999999999},
            {"id": "b", "event": "finished", "time": 1.8e9}, {"id": "a", "event": "finished", "output_tokens": 5}]}"#;
        assert!(add(events, &mut batcher).unwrap_err().contains("nanoseconds"));
        assert!(
            add(r#"{"step": {"ids": ["c"], "prefill": [1, 2]}}"#, &mut batcher).unwrap_err().contains("as long as")
        );

        let batch = batcher.take(Default::default());
        assert_eq!(batch.request_ids, ["a", &"€".repeat(85), "b"]);
        assert_eq!(Vec::from_iter(batch.steps.iter().map(|step| (step.number, step.load.context))), [(7, 9)]);
        let served = batch.served.iter().map(|row| (row.step, row.request, row.prefill_tokens, row.decode_tokens));
        assert_eq!(Vec::from_iter(served), [(7, 0, 0, 1), (7, 1, 0, 2)]);
        let events = batch.request_events.iter().map(|row| (row.request, row.milestone, row.time, row.output_tokens));
        assert_eq!(Vec::from_iter(events), [(2, Milestone::ARRIVED, NOW - 1, 0), (0, Milestone::FINISHED, NOW, 5)]);
    }
}
