//! A group for each engine's requests, with as many lanes as it held at once. Under a request are its phases.

use std::io;

use requests::TimelineRequest;

use super::grouped;
use super::lanes::{Timeline, Track};
use crate::export::Events;

pub fn draw(events: &Events, timeline: &mut Timeline) -> io::Result<()> {
    let mark = if events.is_simulated { " (simulated)" } else { "" };
    for (engine, requests) in grouped(events.requests.iter().map(|request| (&request.engine, request))) {
        let pid = timeline.spare_id();
        timeline.name_group(pid, &format!("Requests of {engine}{mark}"))?;
        let extent = |request: &&TimelineRequest| (request.from, request.to - request.from);
        timeline.lay_out((pid, Track::Requests, "requests"), requests, extent, |timeline, lane, request| {
            let &&TimelineRequest { from, to, arrived, queued, scheduled, first_token, .. } = request;
            let (first_step, last_step) = request.steps.unzip();
            let args = timeline.span(lane, ("request", &request.id), (from, Some(to - from)));
            args.field("state", request.state).field("arrived_earlier", arrived.is_none());
            args.field("prompt_tokens", request.prompt_tokens).field("output_tokens", request.output_tokens);
            args.field("first_step", first_step).field("last_step", last_step);
            args.field("estimated_gpu_ns", request.estimated_gpu_ns).field("main_cause", request.main_cause).end()?;

            let mut draw_phase = |name, extent| {
                timeline.span(lane, ("request_phase", name), extent).field("request", &*request.id).end()
            };
            let mut now = from;
            let mut phases = Vec::from_iter((queued > arrived).then_some(("front end", arrived, queued)));
            let mut since = queued;
            for transfer in &request.kv_transfers {
                phases.extend([
                    ("queued", since, Some(transfer.from)),
                    ("KV transfer", Some(transfer.from), Some(transfer.to)),
                ]);
                since = Some(transfer.to).filter(|&end| end < to);
            }
            phases.extend([
                ("queued", since, scheduled.or(first_token)),
                ("prefill", scheduled, first_token),
                ("decode", first_token, None),
            ]);
            for (name, start, end) in phases {
                let Some(start) = start.map(|start| start.clamp(now, to)) else { continue };
                now = end.unwrap_or(to).clamp(start, to);
                draw_phase(name, (start, Some(now - start)))?;
            }
            request.preempted.iter().try_for_each(|&time| draw_phase("preempted", (time, None)))
        })?;
    }
    Ok(())
}
