//! What the driver's functions return, as errors with a name and a remedy.

use super::sys;
use crate::error::{Error, Result};
use std::ffi::{CStr, c_char};

/// A `CUresult`. Newer drivers add codes, so it is no enum.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(u32);

impl Status {
    const SUCCESS: Self = Self(0);
    const OUT_OF_MEMORY: Self = Self(2);
    const STUB_LIBRARY: Self = Self(34);
    const DEVICE_UNAVAILABLE: Self = Self(46);
    const NO_DEVICE: Self = Self(100);
    const DEVICE_NOT_LICENSED: Self = Self(102);
    const INVALID_IMAGE: Self = Self(200);
    const NO_BINARY_FOR_GPU: Self = Self(209);
    const ECC_UNCORRECTABLE: Self = Self(214);
    const NVLINK_UNCORRECTABLE: Self = Self(220);
    const UNSUPPORTED_PTX_VERSION: Self = Self(222);
    const CONTAINED: Self = Self(226);
    pub(super) const NOT_FOUND: Self = Self(500);
    pub(super) const NOT_READY: Self = Self(600);
    const ILLEGAL_ADDRESS: Self = Self(700);
    const LAUNCH_TIMEOUT: Self = Self(702);
    const ILLEGAL_INSTRUCTION: Self = Self(715);
    const MISALIGNED_ADDRESS: Self = Self(716);
    const LAUNCH_FAILED: Self = Self(719);
    const SYSTEM_NOT_READY: Self = Self(802);
    const SYSTEM_DRIVER_MISMATCH: Self = Self(803);
    const COMPAT_NOT_SUPPORTED_ON_DEVICE: Self = Self(804);
    const UNKNOWN: Self = Self(999);

    fn remedy(self) -> &'static str {
        match self {
            Self::OUT_OF_MEMORY => {
                "end what else `nvidia-smi` lists on the card, choose another with -i, or raise \
                 subdivisions in the cfg"
            }
            Self::STUB_LIBRARY => "take the toolkit's stubs folder out of LD_LIBRARY_PATH",
            Self::DEVICE_UNAVAILABLE => {
                "if the card is in exclusive mode (see `nvidia-smi -q -d COMPUTE`), end the \
                 process that has it, or choose another card with -i"
            }
            Self::NO_DEVICE => "check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or pass -nogpu",
            Self::DEVICE_NOT_LICENSED => "check the virtual GPU's licence with `nvidia-smi -q`",
            Self::NO_BINARY_FOR_GPU => {
                "build with DARKNET_CUDA_ARCHS unset, and with CUDA 12 for a card older than the \
                 GTX 16 series"
            }
            Self::UNSUPPORTED_PTX_VERSION | Self::INVALID_IMAGE => {
                "update the NVIDIA driver, or build with an older CUDA"
            }
            Self::ECC_UNCORRECTABLE => {
                "the card's memory is failing (see `nvidia-smi -q -d ECC`), so reset the card or \
                 choose another with -i"
            }
            Self::NVLINK_UNCORRECTABLE | Self::CONTAINED => {
                "a link between the cards has failed (see `nvidia-smi nvlink -e`), so reset them \
                 or set NCCL_P2P_DISABLE=1"
            }
            Self::LAUNCH_TIMEOUT => {
                "a card that drives a display limits a kernel's time, so raise subdivisions in \
                 the cfg, or choose another card with -i"
            }
            Self::ILLEGAL_ADDRESS | Self::ILLEGAL_INSTRUCTION | Self::MISALIGNED_ADDRESS => {
                "undo any overclocking, or try DARKNET_CUDNN=0; if it happens again, report it \
                 with the output of `make gpu-check`"
            }
            Self::LAUNCH_FAILED | Self::UNKNOWN => {
                "the card may be lost, as after a suspend, overheating or a loss of power: look \
                 for Xid in `dmesg`, and restart the machine"
            }
            Self::SYSTEM_NOT_READY => "start the nvidia-fabricmanager service",
            Self::SYSTEM_DRIVER_MISMATCH => "restart the machine after updating the driver",
            Self::COMPAT_NOT_SUPPORTED_ON_DEVICE => {
                "take CUDA's compat folder out of the library path, or update the NVIDIA driver"
            }
            _ => "check the card with `nvidia-smi`, choose another with -i, or pass -nogpu",
        }
    }

    fn text(self, look_up: unsafe fn(Self, *mut *const c_char) -> Self) -> Option<String> {
        let mut text = std::ptr::null();
        // SAFETY: the driver leaves `text` null, or points it at a static C string.
        unsafe {
            look_up(self, &raw mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
    }
}

/// Turns a failed call into an error with a remedy. `action` completes "the GPU cannot ...".
pub fn check(status: Status, action: &str) -> Result<()> {
    if status == Status::SUCCESS {
        return Ok(());
    }
    let code = status.0;
    let cause = match (status.text(sys::cuGetErrorString), status.text(sys::cuGetErrorName)) {
        (Some(text), Some(name)) => format!("{text} ({name}, {code})"),
        _ => format!("CUDA error {code}"),
    };
    Err(Error::new(format!("the GPU cannot {action}: {cause}")).remedy(status.remedy()))
}
