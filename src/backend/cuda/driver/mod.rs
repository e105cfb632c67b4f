//! RAII wrappers around the CUDA driver API.
//!
//! All but `GpuContext` and `PageLock` expect to be used, and dropped, inside
//! [`GpuContext::enter`].

mod card;
mod memory;
mod module;
mod status;
mod stream;
mod sys;
#[cfg(test)]
mod tests;

pub use card::{Current, GpuContext, device_count, device_name, driver_version, toolkit_version};
pub use memory::{DeviceAllocation, PageLock};
pub use module::{Function, Module};
pub use stream::{Event, Graph, Priority, Stream};
