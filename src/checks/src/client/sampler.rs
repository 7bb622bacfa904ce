//! Continuous PC sampling of one context, with every stall reason.

use std::ffi::{CStr, c_char};
use std::ops::Range;
use std::time::{Duration, Instant};

use cupti_sys::bindings::*;
use cupti_sys::{Cupti, CuptiError};
use workloads::Gpu;

use super::buffer::{Batch, Buffer, CAPACITY, Reasons};
use super::connection::Client;
use crate::task::{Attempt, Effort, SamplerOptions, observe};

const MAX_REASONS: usize = 1024;
const MAX_FETCHES: usize = 256;
/// A backlog that has not changed for this long means that the decoder sleeps.
const DECODER_REST: Duration = Duration::from_millis(15);
const SCRATCH_BYTES: usize = 32 << 20;

macro_rules! params {
    ($type:ident, $sampler:expr $(, $field:ident: $value:expr)*) => {
        &mut $type {
            size: size_of::<$type>(),
            pPriv: std::ptr::null_mut(),
            ctx: $sampler.gpu.context().cast()
            $(, $field: $value)*
        }
    };
}

/// Disabled when dropped, since sampling that is left on can keep later processes from starting it.
pub struct Sampler {
    cupti: &'static Cupti,
    gpu: Gpu,
    is_enabled: bool,
    one_buffer: bool,
    pub reasons: Reasons,
    /// CUPTI does not promise to copy them.
    indices: Vec<u32>,
    pub configuration: Buffer,
    output: Buffer,
}

impl Sampler {
    /// Call it before the context has done any work.
    pub fn enable(client: Client, gpu: Gpu) -> Attempt<Self> {
        Self::enable_with(client, gpu, SamplerOptions::default())
    }

    pub fn enable_with(client: Client, gpu: Gpu, options: SamplerOptions) -> Attempt<Self> {
        let cupti = client.cupti;
        let stride = cupti
            .release
            .pc_record_size()
            .ok_or("this CUPTI release is newer than this version of pping supports. Upgrade pping")?;
        let nvperf = cupti
            .load_nvperf()
            .inspect_err(|error| observe!("nvperf": {"error": error.to_string(), "cure": error.fix()}));
        observe!("nvperf": {"path": nvperf.map_err(|error| format!("{error}. {}", error.fix()))?.to_string_lossy()});
        let mut sampler = Self {
            cupti,
            gpu,
            is_enabled: false,
            one_buffer: options.one_buffer,
            reasons: Reasons::new(),
            indices: Vec::new(),
            configuration: Buffer::new(stride, 0),
            output: Buffer::new(stride, 0),
        };
        // SAFETY: the block is complete, and the context is live.
        unsafe { cupti.call.cuptiPCSamplingEnable(params!(CUpti_PCSamplingEnableParams, sampler)) }?;
        sampler.is_enabled = true;
        sampler.reasons = sampler.read_reasons()?;
        for buffer in [&mut sampler.configuration, &mut sampler.output] {
            // SAFETY: CUPTI has not seen the buffer, which only stood in until the number of reasons was known.
            unsafe { std::mem::replace(buffer, Buffer::new(stride, sampler.reasons.len())).free() };
        }
        sampler.configure(options)?;
        Ok(sampler)
    }

    fn read_reasons(&self) -> Attempt<Reasons> {
        let (call, mut count) = (&self.cupti.call, 0);
        let params = params!(CUpti_PCSamplingGetNumStallReasonsParams, self, numStallReasons: &mut count);
        // SAFETY: the block points to a live count.
        unsafe { call.cuptiPCSamplingGetNumStallReasons(params) }?;
        if !(1..=MAX_REASONS).contains(&count) {
            let fix = "Set PPING_CUPTI to a libcupti that matches the driver";
            return Err(format!("CUPTI lists {count} stall reasons. {fix}").into());
        }
        let (mut indices, mut names) = (vec![0; count], vec![[0u8; 128]; count]);
        let mut pointers: Vec<*mut c_char> = names.iter_mut().map(|name| name.as_mut_ptr().cast()).collect();
        let params = params!(CUpti_PCSamplingGetStallReasonsParams, self,
            numStallReasons: count, stallReasonIndex: indices.as_mut_ptr(), stallReasons: pointers.as_mut_ptr());
        // SAFETY: both arrays have `count` entries, and each name has the size that CUPTI asks for.
        unsafe { call.cuptiPCSamplingGetStallReasons(params) }?;
        let text = |name: &[u8; 128]| CStr::from_bytes_until_nul(name).unwrap_or_default().to_string_lossy().into();
        Ok(indices.into_iter().zip(names.iter().map(text)).collect())
    }

    fn configure(&mut self, options: SamplerOptions) -> Attempt {
        let indices = &mut self.indices;
        indices.extend(self.reasons.keys());
        indices.sort_unstable();
        let mut attributes = Vec::new();
        macro_rules! set {
            ($kind:ident, $member:ident: $($field:ident = $value:expr),*) => {{
                let mut attribute = CUpti_PCSamplingConfigurationInfo { attributeType: $kind, ..Default::default() };
                $(attribute.attributeData.$member.$field = $value;)*
                attributes.push(attribute);
            }};
        }
        set!(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_STALL_REASON,
            stallReasonData: stallReasonCount = indices.len(), pStallReasonIndex = indices.as_mut_ptr());
        set!(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER,
            samplingDataBufferData: samplingDataBuffer = self.configuration.as_ptr().cast());
        set!(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE,
            collectionModeData: collectionMode = CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS);
        set!(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SCRATCH_BUFFER_SIZE,
            scratchBufferSizeData: scratchBufferSize = SCRATCH_BYTES);
        if let Some(period) = options.period {
            set!(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD,
                samplingPeriodData: samplingPeriod = period);
        }
        if let Some(bytes) = options.hardware_buffer_bytes {
            set!(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_HARDWARE_BUFFER_SIZE,
                hardwareBufferSizeData: hardwareBufferSize = bytes);
        }
        if let Some(milliseconds) = options.decoder_sleep_ms {
            set!(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_WORKER_THREAD_PERIODIC_SLEEP_SPAN,
                workerThreadPeriodicSleepSpanData: workerThreadPeriodicSleepSpan = milliseconds);
        }
        if options.start_stop {
            set!(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_ENABLE_START_STOP_CONTROL,
                enableStartStopControlData: enableStartStopControl = 1);
        }
        let params = params!(CUpti_PCSamplingConfigurationInfoParams, self,
            numAttributes: attributes.len(), pPCSamplingConfigurationInfo: attributes.as_mut_ptr());
        // SAFETY: the attributes outlive the call, and the indices and the buffer are freed only after disabling.
        unsafe { self.cupti.call.cuptiPCSamplingSetConfigurationAttribute(params) }?;
        Ok(attributes.iter().try_for_each(|it| CuptiError::check("a sampling attribute", it.attributeStatus))?)
    }

    /// The exponent of the period in force.
    pub fn period(&self) -> Option<u32> {
        let kind = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD;
        let mut attribute = CUpti_PCSamplingConfigurationInfo { attributeType: kind, ..Default::default() };
        let params = params!(CUpti_PCSamplingConfigurationInfoParams, self,
            numAttributes: 1, pPCSamplingConfigurationInfo: &mut attribute);
        // SAFETY: the block points to one live attribute, whose union is plain data and was zeroed.
        unsafe {
            self.cupti.call.cuptiPCSamplingGetConfigurationAttribute(params).ok()?;
            Some(attribute.attributeData.samplingPeriodData.samplingPeriod).filter(|&exponent| exponent != 0)
        }
    }

    /// Synchronizes first, because stopping with kernels in flight can deadlock.
    pub fn switch(&self, on: bool) -> Attempt {
        self.gpu.synchronize()?;
        let (call, params) = (&self.cupti.call, params!(CUpti_PCSamplingEnableParams, self));
        // SAFETY: the block is complete, and the context is live.
        Ok(unsafe { if on { call.cuptiPCSamplingStart(params) } else { call.cuptiPCSamplingStop(params) } }?)
    }

    /// One call of `GetData`, for up to `wanted` records.
    pub fn fetch(&mut self, wanted: usize) -> Result<Batch, CuptiError> {
        self.fetch_unread(wanted)?;
        Ok(self.target().read(&self.reasons))
    }

    /// The same without the time that it takes to read the records. Returns their number, and when the call ran.
    pub fn fetch_unread(&mut self, wanted: usize) -> Result<(usize, Range<Instant>), CuptiError> {
        self.output.reset(wanted);
        let params = params!(CUpti_PCSamplingGetDataParams, self, pcSamplingData: self.target().as_ptr().cast());
        let began = Instant::now();
        // SAFETY: the buffer has this release's stride, and room for every reason.
        unsafe { self.cupti.call.cuptiPCSamplingGetData(params) }?;
        Ok((self.target().header().totalNumPcs, began..Instant::now()))
    }

    fn target(&self) -> &Buffer {
        if self.one_buffer { &self.configuration } else { &self.output }
    }

    /// Watches the backlog in the configuration buffer until it has changed and come to rest, which is the end of a
    /// pass of CUPTI's decoder. Returns the first and the last change, or nothing if it does not change in time.
    pub fn await_decoder(&self, limit: Duration) -> Option<Range<Instant>> {
        let backlog = || self.configuration.header().remainingNumPcs;
        let (began, mut known, mut pass) = (Instant::now(), backlog(), None::<Range<Instant>>);
        while began.elapsed() < limit && pass.as_ref().is_none_or(|pass| pass.end.elapsed() < DECODER_REST) {
            std::thread::sleep(Duration::from_micros(500));
            let (seen, now) = (backlog(), Instant::now());
            if std::mem::replace(&mut known, seen) != seen {
                pass = Some(pass.map_or(now, |pass| pass.start)..now);
            }
        }
        pass
    }

    /// Fetches until CUPTI has no backlog, and returns what each call delivered.
    pub fn drain(&mut self) -> Result<Vec<Batch>, CuptiError> {
        let mut batches = Vec::<Batch>::new();
        loop {
            let withheld = batches.last().filter(|last| last.records.is_empty() && last.remaining > 0);
            let (was_withheld, wanted) = (withheld.is_some(), withheld.map_or(CAPACITY, |last| last.remaining));
            let (batch, parked) = (self.fetch(wanted)?, self.configuration.header());
            let backlog = batch.remaining + parked.totalNumPcs + parked.remainingNumPcs;
            let is_stuck = batch.records.is_empty() && (was_withheld || batch.remaining == 0);
            batches.push(batch);
            if backlog == 0 || is_stuck || batches.len() == MAX_FETCHES {
                return Ok(batches);
            }
        }
    }

    /// Waits for the GPU, and then for CUPTI's thread, which decodes every 100 ms.
    pub fn settle(&self, effort: Effort) -> Attempt {
        self.gpu.synchronize()?;
        std::thread::sleep(Duration::from_millis(effort.pick(300, 3)));
        Ok(())
    }

    /// The samples of all work since the last drain.
    pub fn count(&mut self, effort: Effort) -> Attempt<u64> {
        self.settle(effort)?;
        Ok(self.drain()?.iter().map(Batch::samples).sum())
    }

    /// Returns what CUPTI left in the configuration buffer.
    pub fn disable(&mut self) -> Result<Batch, CuptiError> {
        // SAFETY: the block is complete, and the context is live.
        unsafe { self.cupti.call.cuptiPCSamplingDisable(params!(CUpti_PCSamplingDisableParams, self)) }?;
        self.is_enabled = false;
        Ok(self.configuration.read(&self.reasons))
    }

    /// Every sample that has not been drained yet. Those that disabling brings are in the last batch.
    pub fn finish(mut self, effort: Effort) -> Attempt<Vec<Batch>> {
        self.settle(effort)?;
        let mut batches = self.drain()?;
        batches.push(self.disable()?);
        Ok(batches)
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        if !self.is_enabled || self.disable().is_ok() {
            // SAFETY: sampling is off, so CUPTI has let go of both buffers.
            [&self.configuration, &self.output].iter().for_each(|buffer| unsafe { buffer.free() });
        }
    }
}
