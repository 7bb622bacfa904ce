//! CUPTI's PC sampling calls for one context, in the order that the driver demands.

use std::ffi::c_char;
use std::mem::ManuallyDrop;
use std::time::Duration;

use cupti_sys::bindings::*;
use cupti_sys::{Cupti, CuptiError};
use wire::settings::Period;

use super::buffer::SampleBuffer;
use crate::settings::Settings;

/// PC records that one call can return at first, and that disabling can hand over.
const FIRST_CAPACITY: usize = 16384;
/// The buffer for calls grows up to this, so that one call takes all. It is more than CUPTI's scratch buffer holds.
const MAX_CAPACITY: usize = 1 << 18;
/// CUPTI's default.
const DECODER_SLEEP: Duration = Duration::from_millis(100);
/// CUPTI's default holds about 5,500 PCs, which a serving load passes within one drain.
const SCRATCH_BYTES: usize = 32 << 20;
const MAX_REASONS: usize = 1024;
const REASON_NAME_BYTES: usize = 128;

macro_rules! params {
    ($type:ident, $context:expr $(, $field:ident: $value:expr)*) => {
        $type { size: size_of::<$type>(), pPriv: std::ptr::null_mut(), ctx: $context as CUcontext $(, $field: $value)* }
    };
}

/// Continuous sampling of one context. It is never started or stopped in between: stopping under load can deadlock.
pub struct Session {
    context: usize,
    /// CUPTI writes through this until sampling is disabled, so it is leaked unless that has succeeded.
    configuration: ManuallyDrop<SampleBuffer>,
    /// Given with the configuration, and kept as long: CUPTI does not promise to copy it.
    indices: ManuallyDrop<Vec<u32>>,
    output: SampleBuffer,
    /// CUPTI's opaque index and the name of each stall reason.
    pub reasons: Vec<(u32, Vec<u8>)>,
}

impl Session {
    /// The error gives the cause and the fix.
    pub fn open(cupti: &Cupti, context: CUcontext, settings: &Settings) -> Result<Self, String> {
        let unknown = || format!("CUPTI {} is newer than this version of pping supports. Upgrade pping", cupti.release);
        let stride = cupti.release.pc_record_size().ok_or_else(unknown)?;
        cupti.load_nvperf().map_err(|error| format!("{error}. {}", error.fix()))?;
        // SAFETY: the block is complete, and the context is the running callback's.
        unsafe { cupti.call.cuptiPCSamplingEnable(&mut params!(CUpti_PCSamplingEnableParams, context)) }
            .map_err(|error| error.explain())?;
        // Sampling that is left enabled can keep later processes from starting it.
        Self::configure(cupti, context, stride, settings).inspect_err(|_| _ = disable(cupti, context as usize))
    }

    fn configure(cupti: &Cupti, context: CUcontext, stride: usize, settings: &Settings) -> Result<Self, String> {
        let reasons = read_reasons(cupti, context).map_err(|error| error.explain())?;
        if reasons.is_empty() {
            return Err("CUPTI lists no stall reasons, which happens when it is incompatible with the driver or \
                        is loaded twice. `pping doctor` checks both"
                .into());
        }
        let buffer =
            |capacity| SampleBuffer::new(capacity, stride, reasons.len()).ok_or("there is no memory for its buffers");
        let (configuration, output) = (ManuallyDrop::new(buffer(FIRST_CAPACITY)?), buffer(FIRST_CAPACITY)?);
        let mut indices = ManuallyDrop::new(reasons.iter().map(|(index, _)| *index).collect::<Vec<_>>());

        let mut attributes = vec![
            attribute(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_STALL_REASON, |value| {
                value.stallReasonData.stallReasonCount = indices.len();
                value.stallReasonData.pStallReasonIndex = indices.as_mut_ptr();
            }),
            attribute(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER, |value| {
                value.samplingDataBufferData.samplingDataBuffer = configuration.as_ptr().cast();
            }),
            attribute(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE, |value| {
                value.collectionModeData.collectionMode = CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS;
            }),
            attribute(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SCRATCH_BUFFER_SIZE, |value| {
                value.scratchBufferSizeData.scratchBufferSize = SCRATCH_BYTES;
            }),
        ];
        if let Period::PowerOfTwo(exponent) = settings.period {
            let kind = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD;
            attributes.push(attribute(kind, |value| value.samplingPeriodData.samplingPeriod = exponent));
        }
        if let Some(bytes) = settings.hardware_buffer {
            let kind = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_HARDWARE_BUFFER_SIZE;
            attributes.push(attribute(kind, |value| value.hardwareBufferSizeData.hardwareBufferSize = bytes as usize));
        }
        let mut params = params!(CUpti_PCSamplingConfigurationInfoParams, context,
            numAttributes: attributes.len(), pPCSamplingConfigurationInfo: attributes.as_mut_ptr());
        // SAFETY: the attributes outlive the call, and the indices and the buffer the session.
        let outcome = unsafe { cupti.call.cuptiPCSamplingSetConfigurationAttribute(&mut params) };
        outcome.map_err(|error| error.explain())?;
        if let Some(refused) = attributes.iter().find(|attribute| attribute.attributeStatus != CUPTI_SUCCESS) {
            let (kind, status) = (refused.attributeType, refused.attributeStatus);
            return Err(format!(
                "CUPTI refused sampling attribute {kind} with status {status}. Check --period and --hardware-buffer"
            ));
        }
        Ok(Self { context: context as usize, configuration, indices, output, reasons })
    }

    /// The exponent of the period in force.
    pub fn period(&self, cupti: &Cupti) -> Option<u32> {
        let value = self.read_attribute(cupti, CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD)?;
        // SAFETY: every member of the union is plain data, and it was zeroed.
        Some(unsafe { value.samplingPeriodData.samplingPeriod }).filter(|&exponent| exponent != 0)
    }

    pub fn hardware_buffer_bytes(&self, cupti: &Cupti) -> Option<usize> {
        let value = self.read_attribute(cupti, CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_HARDWARE_BUFFER_SIZE)?;
        // SAFETY: as above.
        Some(unsafe { value.hardwareBufferSizeData.hardwareBufferSize }).filter(|&bytes| bytes != 0)
    }

    /// How long CUPTI's decoder thread sleeps between its passes.
    pub fn decoder_sleep(&self, cupti: &Cupti) -> Duration {
        let value =
            self.read_attribute(cupti, CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_WORKER_THREAD_PERIODIC_SLEEP_SPAN);
        // SAFETY: as above.
        let sleep = value.map(|value| unsafe { value.workerThreadPeriodicSleepSpanData.workerThreadPeriodicSleepSpan });
        sleep
            .filter(|sleep| (1..=200).contains(sleep))
            .map_or(DECODER_SLEEP, |sleep| Duration::from_millis(sleep.into()))
    }

    fn read_attribute(
        &self,
        cupti: &Cupti,
        kind: CUpti_PCSamplingConfigurationAttributeType,
    ) -> Option<AttributeValue> {
        let mut wanted = attribute(kind, |_| {});
        let mut params = params!(CUpti_PCSamplingConfigurationInfoParams, self.context,
            numAttributes: 1, pPCSamplingConfigurationInfo: &mut wanted);
        // SAFETY: the block points to one live attribute.
        unsafe { cupti.call.cuptiPCSamplingGetConfigurationAttribute(&mut params) }.ok()?;
        (wanted.attributeStatus == CUPTI_SUCCESS).then_some(wanted.attributeData)
    }

    /// The PCs that the decoder says it holds. `None` while the configuration buffer tells of records of its own.
    pub fn decoded_pcs(&self) -> Option<usize> {
        Some(self.configuration.header()).filter(|header| header.totalNumPcs == 0).map(|header| header.remainingNumPcs)
    }

    /// Makes room for all that is known to be waiting, and for as many as the last call found.
    pub fn make_room(&mut self) {
        let last = self.output.header();
        let expected = last.totalNumPcs.saturating_add(last.remainingNumPcs).max(self.decoded_pcs().unwrap_or(0));
        self.output.grow((expected.min(MAX_CAPACITY) * 9 / 8).next_power_of_two().min(MAX_CAPACITY));
    }

    /// Takes one bufferful. The buffer is returned on failure too, since it says whether the hardware overflowed.
    pub fn fetch(&mut self, cupti: &Cupti) -> (Result<(), CuptiError>, &SampleBuffer) {
        // NVIDIA's sample only asks for as many records as are waiting, and CUPTI need not hand over fewer.
        let last = self.output.header();
        let was_withheld = last.totalNumPcs == 0 && last.remainingNumPcs > 0;
        self.output.prepare(if was_withheld { last.remainingNumPcs } else { MAX_CAPACITY });
        let mut params =
            params!(CUpti_PCSamplingGetDataParams, self.context, pcSamplingData: self.output.as_ptr().cast());
        // SAFETY: the buffer has the stride of this release and room for every configured reason.
        (unsafe { cupti.call.cuptiPCSamplingGetData(&mut params) }, &self.output)
    }

    /// Whether CUPTI holds records that a further fetch would return.
    pub fn has_backlog(&self) -> bool {
        self.output.header().remainingNumPcs > 0 || self.configuration.header().totalNumPcs > 0
    }

    /// Disables sampling, and returns the buffer into which CUPTI has put what was left.
    pub fn close(self, cupti: &Cupti) -> Result<SampleBuffer, CuptiError> {
        disable(cupti, self.context)?;
        drop(ManuallyDrop::into_inner(self.indices));
        Ok(ManuallyDrop::into_inner(self.configuration))
    }
}

type AttributeValue = CUpti_PCSamplingConfigurationInfo__bindgen_ty_1;

fn attribute(
    kind: CUpti_PCSamplingConfigurationAttributeType,
    fill: impl FnOnce(&mut AttributeValue),
) -> CUpti_PCSamplingConfigurationInfo {
    let mut attribute = CUpti_PCSamplingConfigurationInfo { attributeType: kind, ..Default::default() };
    fill(&mut attribute.attributeData);
    attribute
}

fn disable(cupti: &Cupti, context: usize) -> Result<(), CuptiError> {
    // SAFETY: the block is complete, and the context has not been destroyed.
    unsafe { cupti.call.cuptiPCSamplingDisable(&mut params!(CUpti_PCSamplingDisableParams, context)) }
}

fn read_reasons(cupti: &Cupti, context: CUcontext) -> Result<Vec<(u32, Vec<u8>)>, CuptiError> {
    let mut count = 0;
    let mut params = params!(CUpti_PCSamplingGetNumStallReasonsParams, context, numStallReasons: &mut count);
    // SAFETY: the block points to a live count.
    unsafe { cupti.call.cuptiPCSamplingGetNumStallReasons(&mut params) }?;
    if !(1..=MAX_REASONS).contains(&count) {
        return Ok(Vec::new());
    }
    let mut indices = vec![0; count];
    let mut names = vec![[0u8; REASON_NAME_BYTES]; count];
    let mut name_pointers: Vec<*mut c_char> = names.iter_mut().map(|name| name.as_mut_ptr().cast()).collect();
    let mut params = params!(CUpti_PCSamplingGetStallReasonsParams, context,
        numStallReasons: count, stallReasonIndex: indices.as_mut_ptr(), stallReasons: name_pointers.as_mut_ptr());
    // SAFETY: both arrays have `count` entries, and each name has the size that CUPTI asks for.
    unsafe { cupti.call.cuptiPCSamplingGetStallReasons(&mut params) }?;
    let names = names.iter().map(|name| name.iter().copied().take_while(|&byte| byte != 0).collect());
    Ok(indices.into_iter().zip(names).collect())
}
