//! The GPUs of all inputs and the processes that use them, each once.

use std::collections::BTreeMap;

use capture::{Definitions, Process, ProcessId, Span};
use foldhash::HashMap;
use sorting::SortRows;

use crate::report::Device;

/// A process, by the first input that has it and its id there.
pub(crate) type User = (usize, ProcessId);

pub struct Devices {
    pub rows: Vec<Device>,
    /// By input, process and that process's ordinal.
    indices: HashMap<(usize, ProcessId, u32), u32>,
    users: HashMap<(usize, ProcessId), User>,
}

/// What tells a GPU from others of its model.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Address<'a> {
    Uuid(&'a str),
    /// A host, and an ordinal there.
    Captured(&'a str, u32),
    /// Other profilers' files seldom name the host, and each rank may see its own GPU as ordinal 0.
    Imported {
        host: &'a str,
        number: u32,
        rank: Option<u32>,
        replica: Option<u32>,
    },
}

impl<'a> Address<'a> {
    fn of(process: &'a Process, ordinal: u32, device: &'a capture::Device, is_imported: bool) -> Self {
        let (host, replica) = (&*process.host, process.parallel.get("dp").copied());
        match (&device.uuid, device.slot) {
            (Some(uuid), _) => Self::Uuid(uuid),
            _ if !is_imported => Self::Captured(host, ordinal),
            (_, Some(number)) => Self::Imported { host, number, rank: None, replica: None },
            _ => Self::Imported { host, number: ordinal, rank: process.rank, replica },
        }
    }
}

/// A process on a GPU, in one input.
#[derive(Clone, Copy)]
struct Use {
    input: usize,
    pid: u32,
    /// The time that an imported file covers.
    span: Span,
}

impl Use {
    /// Whether it is on the GPU of the `earlier` uses, which have the same address. A process writes one file at a time,
    /// so files that overlap in time are of different machines or replicas.
    fn joins(&self, earlier: &[Self], address: Address) -> bool {
        let Address::Imported { rank, .. } = address else { return true };
        earlier.last().is_some_and(|last| last.input == self.input)
            || earlier.iter().all(|other| !other.span.overlaps(self.span))
                && (rank.is_some() || earlier.iter().any(|other| other.pid == self.pid))
    }
}

impl Devices {
    pub fn of(inputs: &[&Definitions]) -> Self {
        let mut devices = Self { rows: Vec::new(), indices: HashMap::default(), users: HashMap::default() };
        let (mut gpus, mut users) = (HashMap::<_, Vec<(u32, Vec<Use>)>>::default(), HashMap::default());
        for (input, definitions) in inputs.iter().enumerate() {
            let is_imported = definitions.imported_from().is_some();
            let sessions = definitions.sessions.values();
            let span = Span::around(sessions.map(|own| Span { from: own.started, to: own.ended.unwrap_or(u64::MAX) }));
            let processes = BTreeMap::from_iter(definitions.processes.iter().chain(&definitions.first_on_device));
            for (&id, process) in processes {
                let own = Use { input, pid: process.pid, span: span.unwrap_or(Span::ALL) };
                let mut first_gpu = None;
                for (&ordinal, device) in &process.devices {
                    let address = Address::of(process, ordinal, device, is_imported);
                    let alike = gpus.entry((address, &device.name)).or_default();
                    let at = alike.iter().position(|(_, uses)| own.joins(uses, address)).unwrap_or_else(|| {
                        alike.push((devices.add(ordinal, device, is_imported), Vec::new()));
                        alike.len() - 1
                    });
                    alike[at].1.push(own);
                    devices.indices.insert((input, id, ordinal), alike[at].0);
                    first_gpu = first_gpu.or(Some(alike[at].0));
                }
                // A capture's token tells apart processes that had the same pid one after another.
                let token = (!is_imported).then_some(&process.token);
                let first = *users.entry((token, process.pid, process.rank, first_gpu)).or_insert((input, id));
                devices.users.extend((first_gpu.is_some() && first.0 != input).then_some(((input, id), first)));
            }
        }
        devices.rows.sort_rows_by_key(|device| device.index);
        devices
    }

    /// The same for all the inputs that one process is in.
    pub(crate) fn user(&self, input: usize, process: ProcessId) -> User {
        self.users.get(&(input, process)).copied().unwrap_or((input, process))
    }

    fn add(&mut self, ordinal: u32, device: &capture::Device, is_imported: bool) -> u32 {
        let is_free = |index: &u32| self.rows.iter().all(|row| row.index != *index);
        let index = [ordinal].into_iter().chain(0..).find(is_free).unwrap_or(ordinal);
        let mut attributes = device.attributes.clone();
        let capability =
            attributes.remove("compute_capability_major").zip(attributes.remove("compute_capability_minor"));
        // It stands until readings are filled in.
        let silence = match device.uuid {
            Some(_) => "NVML gave no reading in this period. `pping doctor` checks NVML",
            None => "the driver gave no UUID, which NVML needs to find the GPU",
        };
        let row = Device {
            index,
            name: device.name.clone(),
            compute_capability: capability.map(|(major, minor)| format!("{major}.{minor}")),
            sm_count: attributes.remove("sm_count"),
            uuid: device.uuid.clone(),
            attributes,
            peaks: None,
            metrics: None,
            metrics_missing: device.metrics_missing.clone().or_else(|| (!is_imported).then(|| silence.into())),
        };
        let hardware = crate::build::hardware(&row);
        let computed = roofline::peaks(&hardware);
        let lacks_clocks = is_imported && computed.dram_bytes_per_second.is_none();
        let stated = roofline::datasheet(&hardware.name, hardware.sm_count).filter(|_| lacks_clocks);
        self.rows.push(Device { peaks: stated.or(Some(computed)), ..row });
        index
    }

    pub fn index(&self, input: usize, process: ProcessId, ordinal: u32) -> Option<u32> {
        self.indices.get(&(input, process, ordinal)).copied()
    }

    pub(crate) fn peaks(&self, input: usize, process: ProcessId, ordinal: u32) -> Option<&roofline::Peaks> {
        let index = self.index(input, process, ordinal)?;
        self.rows.iter().find(|device| device.index == index)?.peaks.as_ref()
    }

    pub fn first_of_same_model(&self, input: usize, process: ProcessId, ordinal: u32) -> Option<u32> {
        let own = self.rows.iter().find(|row| Some(row.index) == self.index(input, process, ordinal))?;
        self.rows
            .iter()
            .find(|row| (&row.name, row.sm_count, &row.attributes) == (&own.name, own.sm_count, &own.attributes))
            .map(|row| row.index)
    }
}
