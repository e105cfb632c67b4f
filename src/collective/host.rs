//! All-reduce and broadcast among devices (`Session`s) and MPI ranks, in chunks via host memory.

use super::{MESSAGE_BYTES, World};
use crate::backend::Store;
use crate::error::Result;
use crate::memory::Arena;
use crate::session::Session;

const CHUNK: usize = MESSAGE_BYTES / size_of::<f32>();

pub struct HostCollective {
    world: World,
    /// A buffer for two chunks. Empty if the job has only one session.
    staging: Arena,
}

impl HostCollective {
    pub const fn bytes(sessions: usize, world: &World) -> usize {
        if sessions * world.ranks() > 1 { 2 * CHUNK * size_of::<f32>() } else { 0 }
    }

    pub fn new(sessions: usize, world: World) -> Result<Self> {
        let staging = Arena::new(Self::bytes(sessions, &world), "the exchange of gradients")?;
        Ok(Self { world, staging })
    }

    /// Replaces the array `store` in every session by its sum over all sessions, in a fixed order.
    pub fn all_reduce(&mut self, sessions: &mut [Session], store: Store) -> Result<()> {
        self.for_each_chunk(sessions, store, |world, others, offset, chunk, scratch| {
            for session in others {
                session.backend().read(store, offset, scratch)?;
                chunk.iter_mut().zip(&*scratch).for_each(|(sum, term)| *sum += term);
            }
            world.all_reduce(chunk)
        })
    }

    /// Copies the array `store` from rank 0's first session to every session.
    pub fn broadcast(&mut self, sessions: &mut [Session], store: Store) -> Result<()> {
        self.for_each_chunk(sessions, store, |world, _, _, chunk, _| {
            world.broadcast_bytes(0, bytemuck::cast_slice_mut(chunk))
        })
    }

    /// Reads each chunk from the first session, has `combine` change it, and writes it to all.
    fn for_each_chunk(
        &mut self,
        sessions: &mut [Session],
        store: Store,
        combine: impl Fn(&World, &mut [Session], usize, &mut [f32], &mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let Some((chunk, scratch)) = self.staging.as_mut_slice().split_at_mut_checked(CHUNK) else {
            return Ok(());
        };
        let floats = sessions[0].capacity().floats(store);
        for offset in (0..floats).step_by(CHUNK) {
            let len = CHUNK.min(floats - offset);
            let (chunk, scratch) = (&mut chunk[..len], &mut scratch[..len]);
            sessions[0].backend().read(store, offset, chunk)?;
            combine(&self.world, &mut sessions[1..], offset, chunk, scratch)?;
            for session in &mut *sessions {
                session.backend().write(store, offset, chunk)?;
            }
        }
        Ok(())
    }
}
