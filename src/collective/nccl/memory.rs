//! What NCCL allocates for itself. It cannot say beforehand, so these are upper bounds from its
//! source, for whichever way it finds to connect the GPUs.

use super::CHANNELS;
use crate::backend::Footprint;

/// One end of a connection: 0.5, 4.7 and 4 MiB for NCCL's three protocols, in pages of 2 MiB.
const BUFFER_BYTES: usize = 10 << 20;
/// Within a machine only the receiver has a buffer, and the sender a page of flags.
const FLAG_BYTES: usize = 2 << 20;
/// The buffers of NVLink's switches, for each channel and each GPU of the machine.
const SWITCH_BYTES: usize = 2 << 20;
/// Its kernels, and the stack that they need for each thread of the card.
const DEVICE_BYTES: usize = 512 << 20;
/// Its threads, its queues, and the pages of the library that it reads.
const HOST_BYTES: usize = 256 << 20;

/// The memory for one GPU, of `nearby` on its machine and `members` in the job.
pub fn footprint(nearby: usize, members: usize) -> Footprint {
    // In each channel, a GPU receives from its predecessor in a ring, and from its two neighbours
    // in its machine's chain. Between machines there is a binary tree too.
    let local = (nearby - 1).min(3) * (BUFFER_BYTES + FLAG_BYTES);
    let remote = (members - nearby).min(4) * 2 * BUFFER_BYTES;
    // These lie on the card if the peer can reach it directly, and otherwise on the host.
    let buffers = CHANNELS * (local + remote);
    let switches = if nearby > 2 { CHANNELS * nearby * SWITCH_BYTES } else { 0 };
    Footprint { host: HOST_BYTES + buffers, device: DEVICE_BYTES + buffers + switches }
}
