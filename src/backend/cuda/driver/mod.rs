//! RAII wrappers around the CUDA driver API.
//!
//! The `cust` crate finds and describes devices, and gives the types and flags. Other calls go
//! through `sys`, since they can fail with codes that are newer than `cust`.
//!
//! All but `GpuContext` and `PageLock` expect to be used, and dropped, inside
//! [`GpuContext::enter`].

mod card;
mod display;
mod entry;
mod memory;
mod module;
mod status;
mod stream;
mod sys;
#[cfg(test)]
mod tests;

pub use card::{
    Current, GpuContext, context_bytes, device_count, device_name, driver_version, has_display,
    toolkit_version,
};
pub use memory::{DeviceAllocation, HostWord, PageLock};
pub use module::{Function, Module, Previous};
pub use stream::{Event, Graph, Priority, Stream};
