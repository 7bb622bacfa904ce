//! NVML, with the steady readings of the profile. `libnvidia-ml.so.1` is a link to this library.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde::Deserialize;

use crate::ffi::{Handle, NullPointer, Ptr};
use crate::profile::{faults, profile};
use crate::status::print_line;

const INVALID_ARGUMENT: Refusal = Refusal(2);
const NOT_SUPPORTED: Refusal = Refusal(3);
const NOT_FOUND: Refusal = Refusal(6);
const DRIVER_NOT_LOADED: Refusal = Refusal(9);
const VERSION_MISMATCH: Refusal = Refusal(25);
const GPM_ENTRIES: usize = 477;
const NVLINK_LINKS: f64 = 18.0;
const MEBIBYTE: f64 = (1 << 20) as f64;

static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The profile's `nvml` key. A reading that is null is not supported.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Readings {
    /// The device's rated clock if absent.
    sm_clock_hz: Option<f64>,
    power_watts: Option<f64>,
    power_limit_watts: Option<f64>,
    temperature_celsius: Option<u32>,
    busy_percent: Option<u32>,
    memory_used_bytes: u64,
    throttle_reasons: u64,
    pcie_bytes_per_second: Option<[f64; 2]>,
    nvlink_bytes_per_second: Option<[f64; 2]>,
    /// Percentages by NVML's metric id.
    gpm: BTreeMap<u32, f64>,
}

impl Default for Readings {
    fn default() -> Self {
        Self {
            sm_clock_hz: None,
            power_watts: Some(350.0),
            power_limit_watts: Some(700.0),
            temperature_celsius: Some(55),
            busy_percent: Some(90),
            memory_used_bytes: 1 << 30,
            throttle_reasons: 0,
            pcie_bytes_per_second: Some([0.0; 2]),
            nvlink_bytes_per_second: None,
            gpm: BTreeMap::new(),
        }
    }
}

struct Refusal(u32);

impl From<NullPointer> for Refusal {
    fn from(_: NullPointer) -> Self {
        INVALID_ARGUMENT
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
struct FieldValue {
    field: u32,
    scope: u32,
    times: [i64; 2],
    value_type: u32,
    result: u32,
    value: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct GpmRequest {
    version: u32,
    count: u32,
    samples: [Ptr<Duration>; 2],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct GpmMetric {
    id: u32,
    result: u32,
    value: f64,
    names: [usize; 3],
}

macro_rules! nvml {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {
        pub const FUNCTIONS: &[&str] = &[$(stringify!($name)),*];

        $(#[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> u32 {
            fn body($($argument: $type),*) -> Result<(), Refusal> $body
            let outcome = faults().intercept(stringify!($name)).map_err(|error| Refusal(error.0));
            outcome.and_then(|()| body($($argument),*)).map_or_else(|refusal| refusal.0, |()| 0)
        })*
    };
}

nvml! {
    fn nvmlInit_v2() {
        // A collector that was not told the profile would report another device's readings.
        let has_profile = std::env::var_os("PPING_SIMULATE").is_some_and(|path| !path.is_empty());
        if has_profile && !profile().is_broken { Ok(()) } else { Err(DRIVER_NOT_LOADED) }
    }

    fn nvmlShutdown() {
        Ok(())
    }

    fn nvmlDeviceGetHandleByUUID(uuid: Ptr<u8>, device: Ptr<Handle>) {
        let wanted = uuid.text()?.to_string_lossy().strip_prefix("GPU-").ok_or(NOT_FOUND)?.replace('-', "");
        let spelled = |index: usize| format!("{:032x}", u128::from_be_bytes(crate::driver::uuid_of(index as u32)));
        device.set(Handle(1 + (0..profile().device_count).find(|&index| spelled(index) == wanted).ok_or(NOT_FOUND)?))
    }

    fn nvmlDeviceGetClockInfo(device: Handle, clock: u32, megahertz: Ptr<u32>) {
        let hertz = match clock {
            0 | 1 => readings(device)?.sm_clock_hz.unwrap_or(profile().device.sm_clock_hz),
            2 => profile().device.memory_clock_hz,
            _ => return Err(NOT_SUPPORTED),
        };
        megahertz.set((hertz / 1e6).round() as u32)
    }

    fn nvmlDeviceGetPowerUsage(device: Handle, milliwatts: Ptr<u32>) {
        milliwatts.set((readings(device)?.power_watts.ok_or(NOT_SUPPORTED)? * 1e3) as u32)
    }

    fn nvmlDeviceGetEnforcedPowerLimit(device: Handle, milliwatts: Ptr<u32>) {
        milliwatts.set((readings(device)?.power_limit_watts.ok_or(NOT_SUPPORTED)? * 1e3) as u32)
    }

    fn nvmlDeviceGetTemperature(device: Handle, _sensor: u32, celsius: Ptr<u32>) {
        celsius.set(readings(device)?.temperature_celsius.ok_or(NOT_SUPPORTED)?)
    }

    fn nvmlDeviceGetUtilizationRates(device: Handle, percentages: Ptr<[u32; 2]>) {
        percentages.set([readings(device)?.busy_percent.ok_or(NOT_SUPPORTED)?, 0])
    }

    fn nvmlDeviceGetCurrentClocksThrottleReasons(device: Handle, reasons: Ptr<u64>) {
        reasons.set(readings(device)?.throttle_reasons)
    }

    fn nvmlDeviceGetMemoryInfo_v2(device: Handle, memory: Ptr<u64>) {
        if memory.cast::<u32>().get()? != 0x0200_0028 {
            return Err(VERSION_MISMATCH);
        }
        let (total, used) = (profile().device.memory_bytes as u64, readings(device)?.memory_used_bytes);
        memory.at(1).cast().set([total, 0, total.saturating_sub(used), used])
    }

    fn nvmlDeviceGetPcieThroughput(device: Handle, direction: u32, kilobytes: Ptr<u32>) {
        let rates = readings(device)?.pcie_bytes_per_second.ok_or(NOT_SUPPORTED)?;
        kilobytes.set((rates.get(direction as usize).ok_or(INVALID_ARGUMENT)? / 1024.0) as u32)
    }

    fn nvmlDeviceGetFieldValues(device: Handle, count: u32, values: Ptr<FieldValue>) {
        let rates = readings(device)?.nvlink_bytes_per_second;
        (0..count as usize).try_for_each(|index| {
            let asked = values.at(index).get()?;
            // Fields 138 and 139 count the KiB sent and received on one link, or on all.
            let rate = rates.and_then(|rates| rates.get(asked.field.checked_sub(138)? as usize).copied());
            let links = if asked.scope == u32::MAX { 1.0 } else { NVLINK_LINKS };
            let value = (rate.unwrap_or(0.0) * STARTED.elapsed().as_secs_f64() / 1024.0 / links) as u64;
            values.at(index).set(FieldValue { value_type: 3, result: rate.map_or(NOT_SUPPORTED.0, |_| 0), value, ..asked })
        })
    }

    fn nvmlGpmQueryDeviceSupport(device: Handle, support: Ptr<[u32; 2]>) {
        readings(device)?;
        if support.get()?[0] != 1 {
            return Err(VERSION_MISMATCH);
        }
        support.set([1, has_gpm().into()])
    }

    fn nvmlGpmSampleAlloc(sample: Ptr<*mut Duration>) {
        sample.require()?;
        sample.set(Box::into_raw(Box::default()))
    }

    fn nvmlGpmSampleFree(sample: Ptr<Duration>) {
        sample.require()?;
        // SAFETY: a sample comes from `nvmlGpmSampleAlloc`, and is freed once.
        drop(unsafe { Box::from_raw(sample.address() as *mut Duration) });
        Ok(())
    }

    fn nvmlGpmSampleGet(device: Handle, sample: Ptr<Duration>) {
        readings(device)?;
        if has_gpm() { sample.set(STARTED.elapsed()) } else { Err(NOT_SUPPORTED) }
    }

    fn nvmlGpmMetricsGet(request: Ptr<GpmRequest>) {
        let GpmRequest { version, count, samples: [first, second] } = request.get()?;
        if version != 1 {
            return Err(VERSION_MISMATCH);
        } else if second.get()?.saturating_sub(first.get()?) <= Duration::from_millis(100) {
            print_line(format_args!("stand-in violation: 9.5 GPM samples were taken no more than 100 ms apart"));
            return Err(INVALID_ARGUMENT);
        }
        let (readings, metrics) = (&profile().nvml, request.at(1).cast::<GpmMetric>());
        // The harshest reading: NVML may use the whole array that its own header declares.
        let unused = GpmMetric { id: 0, result: 0, value: 0.0, names: [0; 3] };
        (count as usize..GPM_ENTRIES).for_each(|index| metrics.at(index).offer(unused));
        (0..count as usize).try_for_each(|index| {
            let id = metrics.at(index).get()?.id;
            let value = match id {
                20 | 21 => readings.pcie_bytes_per_second.map(|rates| rates[id as usize - 20] / MEBIBYTE),
                _ => readings.gpm.get(&id).copied(),
            };
            metrics.at(index).set(GpmMetric { id, result: value.map_or(NOT_SUPPORTED.0, |_| 0), value: value.unwrap_or(0.0), names: [0; 3] })
        })
    }
}

fn readings(device: Handle) -> Result<&'static Readings, Refusal> {
    (1..=profile().device_count).contains(&device.0).then(|| &profile().nvml).ok_or(INVALID_ARGUMENT)
}

fn has_gpm() -> bool {
    profile().device.compute_capability[0] >= 9
}
