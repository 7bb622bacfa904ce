//! The thread that polls NVML for the GPUs that engines use.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use capture::{Metric, ProcessId, Reading, ReadingKey};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use device_metrics::{Gauge, Nvml};

use crate::catalog::SharedCatalog;

const INTERVAL: Duration = Duration::from_millis(250);
/// The energy counters are read in one of this many rounds, because each reading takes several calls.
const ROUNDS_PER_ENERGY_READING: u64 = 2;
const SONAME: &str = "libnvidia-ml.so.1";
/// NVML can hang on a GPU that has fallen off the bus, which must not keep the capture from being completed.
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);

enum Change {
    Watch { uuid: String, process: ProcessId, ordinal: u32, driver: Option<PathBuf> },
    Leave(ProcessId),
}

pub struct Monitor {
    changes: Sender<Change>,
    readings: Receiver<Reading>,
}

impl Monitor {
    pub fn start(catalog: &SharedCatalog) -> std::io::Result<Self> {
        let (changes, pending) = crossbeam_channel::unbounded();
        let (sender, readings) = crossbeam_channel::unbounded();
        let poller =
            Poller { catalog: catalog.clone(), readings: sender, libraries: BTreeMap::new(), watched: BTreeMap::new() };
        std::thread::Builder::new().name("nvml".into()).spawn(move || poller.run(&pending))?;
        Ok(Self { changes, readings })
    }

    /// `driver` is the engine's libcuda, beside which its NVML is installed.
    pub fn watch(&self, uuid: String, process: ProcessId, ordinal: u32, driver: Option<PathBuf>) {
        let _ = self.changes.send(Change::Watch { uuid, process, ordinal, driver });
    }

    pub fn leave(&self, process: ProcessId) {
        let _ = self.changes.send(Change::Leave(process));
    }

    pub fn readings(&self) -> impl Iterator<Item = Reading> {
        self.readings.try_iter()
    }

    /// The last readings. Even the shortest run has one of each device.
    pub fn finish(self) -> impl Iterator<Item = Reading> {
        drop(self.changes);
        let (readings, deadline) = (self.readings, Instant::now() + FINISH_TIMEOUT);
        std::iter::from_fn(move || readings.recv_deadline(deadline).ok())
    }
}

struct Poller {
    catalog: SharedCatalog,
    readings: Sender<Reading>,
    /// Never unloaded: gauges borrow them, and there are one or two.
    libraries: BTreeMap<PathBuf, Result<&'static Nvml, String>>,
    /// By UUID, with the processes that use each and their ordinals for it.
    watched: BTreeMap<String, (Gauge<'static>, Vec<(ProcessId, u32)>)>,
}

impl Poller {
    fn run(mut self, changes: &Receiver<Change>) {
        let (mut due, mut rounds) = (Instant::now(), 0u64);
        loop {
            match changes.recv_deadline(due) {
                Ok(Change::Watch { uuid, process, ordinal, driver }) => self.watch(uuid, (process, ordinal), driver),
                Ok(Change::Leave(process)) => {
                    self.read_energy(|reader| reader == process);
                    self.watched.retain(|_, (_, users)| {
                        users.retain(|&(user, _)| user != process);
                        !users.is_empty()
                    });
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.watched.values_mut().for_each(|(gauge, users)| read(gauge, users[0], &self.readings));
                    (due, rounds) = (Instant::now() + INTERVAL, rounds + 1);
                    self.read_energy(|_| rounds.is_multiple_of(ROUNDS_PER_ENERGY_READING));
                }
                Err(RecvTimeoutError::Disconnected) => return self.read_energy(|_| true),
            }
        }
    }

    /// A GPU's readings are filed under its first user, so a GPU that several processes share counts once.
    fn read_energy(&self, is_wanted: impl Fn(ProcessId) -> bool) {
        let wanted = self.watched.values().filter(|(_, users)| is_wanted(users[0].0));
        let (gauges, readers): (Vec<_>, Vec<_>) = wanted.map(|(gauge, users)| (gauge, users[0])).unzip();
        let readings = device_metrics::next_energy_readings(&gauges, crate::now);
        for (reading, (process, device)) in readings.into_iter().zip(readers) {
            let Some(reading) = reading else { continue };
            let key = ReadingKey { process, device, metric: Metric::ENERGY_COUNTER };
            let _ = self.readings.send(Reading { key, time: reading.time, value: reading.millijoules });
        }
    }

    fn watch(&mut self, uuid: String, user: (ProcessId, u32), driver: Option<PathBuf>) {
        if let Some((_, users)) = self.watched.get_mut(&uuid) {
            return users.push(user);
        }
        match self.find(&uuid, driver.as_deref()) {
            Ok(mut gauge) => {
                read(&mut gauge, user, &self.readings);
                self.watched.insert(uuid, (gauge, vec![user]));
                self.read_energy(|reader| reader == user.0);
            }
            Err(cause) => self.catalog.lock().update_process(user.0, |process| {
                process.devices.entry(user.1).and_modify(|device| device.metrics_missing = Some(cause));
            }),
        }
    }

    fn find(&mut self, uuid: &str, driver: Option<&Path>) -> Result<Gauge<'static>, String> {
        let candidates = match std::env::var_os("PPING_NVML").filter(|path| !path.is_empty()) {
            Some(chosen) => vec![PathBuf::from(chosen)],
            None => [SONAME.into()]
                .into_iter()
                .chain(driver.map(|driver| driver.with_file_name(SONAME)).filter(|path| path.exists()))
                .collect(),
        };
        let mut cause = String::new();
        for path in candidates {
            let load = |path: &PathBuf| device_metrics::load(path).map(|nvml| &*Box::leak(Box::new(nvml)));
            cause = match self.libraries.entry(path).or_insert_with_key(load) {
                Ok(nvml) => match Gauge::find(nvml, uuid) {
                    Some(gauge) => return Ok(gauge),
                    None => format!("NVML does not list {uuid}. Give the collector's container the same GPUs"),
                },
                Err(error) => format!(
                    "NVML does not start ({error}). Give the container the `utility` driver capability, or set PPING_NVML"
                ),
            };
        }
        Err(cause)
    }
}

fn read(gauge: &mut Gauge, (process, device): (ProcessId, u32), readings: &Sender<Reading>) {
    let time = crate::now();
    for (metric, value) in gauge.read() {
        let _ = readings.send(Reading { key: ReadingKey { process, device, metric }, time, value });
    }
}
