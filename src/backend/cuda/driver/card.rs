//! Finds and opens GPUs ("cards"), with errors that say what to do when there is none.

use super::status::check;
use super::{display, sys};
use crate::backend::DeviceMemory;
use crate::error::{Error, Result};
use cust::device::{Device, DeviceAttribute};
use cust::error::CudaError;
use cust::sys::CUstreamCaptureMode;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::path::Path;

/// By GPU index, the memory that other processes held when this process first opened the GPU.
static OTHER_PROCESSES_BYTES: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

/// A GPU and its primary CUDA context, which the whole process shares.
pub struct GpuContext {
    pub ordinal: usize,
    pub name: String,
    pub compute_capability_major: u32,
    pub multiprocessors: usize,
    device: Device,
    context: sys::Context,
}

/// While this lives, a card's context is current on this thread. Dropping it, on the same thread,
/// gives the caller back its own context and capture mode.
#[must_use]
pub struct Current {
    callers_capture_mode: CUstreamCaptureMode,
}

impl GpuContext {
    pub fn open(ordinal: usize) -> Result<Self> {
        let device = device(ordinal)?;
        let name = device.name().map_err(to_error)?;
        let compute_capability_major = attribute(device, DeviceAttribute::ComputeCapabilityMajor)?;
        let multiprocessors = attribute(device, DeviceAttribute::MultiprocessorCount)? as usize;
        let mut context = sys::Context::default();
        // SAFETY: the pointer is to a live handle.
        let status = unsafe { sys::cuDevicePrimaryCtxRetain(&raw mut context, device.as_raw()) };
        check(status, "be opened")?;
        let card =
            Self { ordinal, name, compute_capability_major, multiprocessors, device, context };
        card.memory()?;
        Ok(card)
    }

    pub fn enter(&self) -> Result<Current> {
        // SAFETY: `self` keeps the context alive.
        check(unsafe { sys::cuCtxPushCurrent_v2(self.context) }, "select its context")?;
        // In the default mode, allocating or waiting here would spoil another thread's capture.
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the pointer is to a live value.
        let status = unsafe { sys::cuThreadExchangeStreamCaptureMode(&raw mut mode) };
        let current = Current { callers_capture_mode: mode };
        check(status, "select its context").map(|()| current)
    }

    pub fn memory(&self) -> Result<DeviceMemory> {
        let _current = self.enter()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are to live integers.
        check(unsafe { sys::cuMemGetInfo_v2(&raw mut free, &raw mut total) }, "report its memory")?;
        let taken = total - free;
        let others = taken.saturating_sub(context_bytes(self.multiprocessors));
        let others = *OTHER_PROCESSES_BYTES.lock().entry(self.ordinal).or_insert(others);
        Ok(DeviceMemory { total, free, used: taken.saturating_sub(others), expected_growth: 0 })
    }
}

impl Drop for GpuContext {
    fn drop(&mut self) {
        // SAFETY: `open` retained the context once.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device.as_raw()) };
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: the pointers are to live values, and `enter` pushed a context.
        unsafe {
            sys::cuThreadExchangeStreamCaptureMode(&raw mut self.callers_capture_mode);
            sys::cuCtxPopCurrent_v2(&mut sys::Context::default());
        }
    }
}

/// An estimate of a context's memory, which the driver cannot report.
pub const fn context_bytes(multiprocessors: usize) -> usize {
    multiprocessors * (4 << 20)
}

/// The version of the CUDA toolkit that compiled the kernels: 12090 for 12.9.
pub fn toolkit_version() -> u32 {
    env!("DARKNET_CUDA_VERSION").parse().expect("the build script writes a number")
}

/// The newest CUDA version that the driver supports, in the same form.
pub fn driver_version() -> Result<u32> {
    if sys::LIBRARY.is_none() {
        return Err(Error::new("no NVIDIA driver is installed: libcuda.so.1 cannot be loaded")
            .remedy("install one (in Docker, pass --gpus all), or pass -nogpu to use the CPU"));
    }
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    check(unsafe { sys::cuDriverGetVersion(&raw mut version) }, "report its driver's version")?;
    Ok(version as u32)
}

pub fn device_count() -> Result<usize> {
    let (driver, built) = (driver_version()?, toolkit_version());
    // Machine code runs on every driver of its toolkit's major version.
    if driver / 1000 < built / 1000 {
        let (major, minor, needed) = (driver / 1000, driver % 1000 / 10, built / 1000);
        let cause = format!(
            "the NVIDIA driver is too old: it runs CUDA {major}.{minor}, and this build needs {needed}.0"
        );
        return Err(Error::new(cause).remedy("update the driver, or pass -nogpu to use the CPU"));
    }
    // SAFETY: `cuInit` takes no pointers, and may be called any number of times.
    check(unsafe { sys::cuInit(0) }, "start")?;
    Ok(Device::num_devices().map_err(to_error)? as usize)
}

pub fn device_name(ordinal: usize) -> Result<String> {
    device(ordinal)?.name().map_err(to_error)
}

fn device(ordinal: usize) -> Result<Device> {
    let count = device_count()?;
    if ordinal >= count {
        let remedy = match count {
            0 => "check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or pass -nogpu".to_owned(),
            1 => "the only one is 0, so correct -i or -gpus".to_owned(),
            _ => format!("they are numbered 0 to {}, so correct -i or -gpus", count - 1),
        };
        return Err(Error::new(format!("there is no GPU {ordinal}")).remedy(remedy));
    }
    Device::get_device(ordinal as u32).map_err(to_error)
}

/// X and Windows limit the time of a display's kernels. Wayland needs Linux's own mode setting.
pub fn has_display(ordinal: usize) -> Result<bool> {
    use DeviceAttribute::{KernelExecTimeout, PciBusId, PciDeviceId, PciDomainId};
    let device = device(ordinal)?;
    let [domain, bus, slot] =
        [PciDomainId, PciBusId, PciDeviceId].map(|part| attribute(device, part));
    let folder = format!("/sys/bus/pci/devices/{:04x}:{:02x}:{:02x}.0", domain?, bus?, slot?);
    Ok(attribute(device, KernelExecTimeout)? != 0
        || display::has_enabled_connector(Path::new(&folder)))
}

fn attribute(device: Device, attribute: DeviceAttribute) -> Result<u32> {
    Ok(device.get_attribute(attribute).map_err(to_error)? as u32)
}

fn to_error(cause: CudaError) -> Error {
    let remedy = "check the card with `nvidia-smi`, choose another with -i, or pass -nogpu";
    Error::new(format!("the GPU cannot be queried: {cause:?}")).remedy(remedy)
}
