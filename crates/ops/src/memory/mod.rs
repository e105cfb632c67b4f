//! Memory that is allocated once: aligned arenas, pools of reusable buffers, and offset planning.

mod arena;
mod packing;
pub mod pool;

pub use arena::Arena;
pub use packing::{Lifetime, live_bound, pack, prolong};
