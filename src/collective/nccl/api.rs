//! The part of `nccl.h` that we call. The library is loaded at run time.

use super::CHANNELS;
use crate::backend::Bucket;
use crate::error::{Error, Result};
use crate::os::Wait;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

type Status = c_int;
type Handle = *mut c_void;
const SUCCESS: Status = 0;
const INVALID_USAGE: Status = 5;
const FLOAT32: c_int = 7;
const SUM: c_int = 0;
const UNDEFINED: c_int = c_int::MIN;

/// The address at which the GPUs of one job find each other.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct UniqueId(pub [u8; 128]);

/// `ncclConfig_t` of NCCL 2.17. Later versions give the fields that it lacks their defaults.
#[repr(C)]
struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
    cga_cluster_size: c_int,
    min_ctas: c_int,
    max_ctas: c_int,
    net_name: *const c_char,
}

pub struct Api {
    unique_id: unsafe extern "C" fn(*mut UniqueId) -> Status,
    init: unsafe extern "C" fn(*mut Handle, c_int, UniqueId, c_int) -> Status,
    /// From NCCL 2.14 on. The others have been there since 2.4.
    init_with_config:
        Option<unsafe extern "C" fn(*mut Handle, c_int, UniqueId, c_int, *mut Config) -> Status>,
    all_reduce: unsafe extern "C" fn(
        *const c_void,
        *mut c_void,
        usize,
        c_int,
        c_int,
        Handle,
        *mut c_void,
    ) -> Status,
    async_error: unsafe extern "C" fn(Handle, *mut Status) -> Status,
    abort: unsafe extern "C" fn(Handle) -> Status,
    describe: unsafe extern "C" fn(Status) -> *const c_char,
}

/// One GPU's end of the link. Dropping it aborts its sums.
pub struct Communicator {
    api: &'static Api,
    handle: Handle,
}

// SAFETY: any thread may use a communicator, one at a time.
unsafe impl Send for Communicator {}

impl Api {
    pub fn get() -> Result<&'static Self> {
        static API: LazyLock<Result<Api>> = LazyLock::new(|| {
            let remedy = "install NCCL 2, for instance by `pip install nvidia-nccl-cu12`";
            Api::load().map_err(|error| error.remedy(remedy))
        });
        API.as_ref().map_err(Error::clone)
    }

    #[cfg(feature = "cuda")]
    fn load() -> Result<Self> {
        let library = crate::backend::cuda::libraries::find("libnccl.so.2", "nvidia/nccl/lib");
        let library = library.ok_or_else(|| Error::new("libnccl.so.2 was not found"))?;
        let unusable = |cause| Error::new(format!("libnccl.so.2 cannot be used: {cause}"));
        // SAFETY: the fields have the types that `nccl.h` gives these functions.
        unsafe {
            Ok(Self {
                unique_id: *library.get(b"ncclGetUniqueId").map_err(unusable)?,
                init: *library.get(b"ncclCommInitRank").map_err(unusable)?,
                init_with_config: library.get(b"ncclCommInitRankConfig").ok().map(|found| *found),
                all_reduce: *library.get(b"ncclAllReduce").map_err(unusable)?,
                async_error: *library.get(b"ncclCommGetAsyncError").map_err(unusable)?,
                abort: *library.get(b"ncclCommAbort").map_err(unusable)?,
                describe: *library.get(b"ncclGetErrorString").map_err(unusable)?,
            })
        }
    }

    #[cfg(not(feature = "cuda"))]
    fn load() -> Result<Self> {
        Err(Error::new("this build has no GPU support"))
    }

    pub fn unique_id(&self) -> Result<UniqueId> {
        let mut id = UniqueId([0; _]);
        // SAFETY: the pointer is to a live id.
        self.check("open a socket", unsafe { (self.unique_id)(&raw mut id) }).map(|()| id)
    }

    /// Joins the GPU whose context is current as one of `members`. Blocks until all have joined.
    pub fn join(
        &'static self,
        id: UniqueId,
        member: usize,
        members: usize,
    ) -> Result<Communicator> {
        let (mut handle, member, members) = (Handle::default(), member as c_int, members as c_int);
        let mut config = Config {
            size: size_of::<Config>(),
            magic: 0xcafe_beef,
            version: 21700,
            blocking: 1,
            cga_cluster_size: UNDEFINED,
            min_ctas: UNDEFINED,
            max_ctas: CHANNELS as c_int,
            net_name: std::ptr::null(),
        };
        // SAFETY: the pointers are to live values.
        let status = unsafe {
            match self.init_with_config {
                Some(init) => init(&raw mut handle, members, id, member, &raw mut config),
                None => (self.init)(&raw mut handle, members, id, member),
            }
        };
        let joined = self.check("link the GPUs", status).map_err(|error| match status {
            INVALID_USAGE => error.remedy("give each rank a GPU of its own"),
            _ => error,
        });
        joined.map(|()| Communicator { api: self, handle })
    }

    fn check(&self, action: &str, status: Status) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: NCCL returns a static string for any status.
        let cause = unsafe { CStr::from_ptr((self.describe)(status)) }.to_string_lossy();
        Err(Error::new(format!("NCCL cannot {action}: {cause}"))
            .remedy("run again with NCCL_DEBUG=WARN to see why"))
    }
}

impl Communicator {
    /// Queues a sum, in place.
    pub fn all_reduce(&mut self, Bucket { address, floats, stream }: Bucket) -> Result<()> {
        let (data, _wait) = (address as *mut c_void, Wait::begin());
        // SAFETY: `data` is memory of this communicator's GPU, which the backend does not touch
        // until the work on `stream` is done.
        let status =
            unsafe { (self.api.all_reduce)(data, data, floats, FLOAT32, SUM, self.handle, stream) };
        self.api.check("sum the gradients", status)
    }

    /// Fails if a queued sum has, as when the network breaks. Such a sum would never end.
    pub fn check(&mut self) -> Result<()> {
        let mut found = SUCCESS;
        // SAFETY: the communicator is live, and the pointer is to a live integer.
        let status = unsafe { (self.api.async_error)(self.handle, &raw mut found) };
        self.api.check("finish a sum of gradients", if status == SUCCESS { found } else { status })
    }
}

impl Drop for Communicator {
    /// A plain destroy would wait for ever on a sum that a failed GPU never joined.
    fn drop(&mut self) {
        // SAFETY: the communicator is live, and is not used again.
        unsafe { (self.api.abort)(self.handle) };
    }
}
