//! A program's memory plan: where its buffers and scratch lie in the block that programs share.

use crate::Program;
use crate::memory::{Lifetime, live_bound, pack, prolong};

/// The bytes that a backend needs for a program, in addition to the program's buffers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// For each step, scratch that lives while that step runs.
    pub workspaces: Vec<usize>,
    /// Data derived from the parameters, such as folded and packed weights. It lies in the shared
    /// block, so it is stale once another program has run or the parameters have changed.
    pub prepared: usize,
    /// Data that `load` writes once and that lies outside the shared block.
    pub tables: usize,
    /// The steps that may run beside later ones, for as long as those leave their buffers alone.
    pub background: Vec<usize>,
}

/// Byte offsets into the shared block, each a multiple of [`Plan::ALIGNMENT`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub buffers: Vec<usize>,
    pub workspaces: Vec<usize>,
    pub prepared: usize,
    pub needs: Needs,
    pub bytes: usize,
    /// The most bytes that are in use at once: the size of a perfect packing.
    pub live_bytes: usize,
}

impl Plan {
    pub const ALIGNMENT: usize = 256;
    /// For how many steps a background step's buffers are not reused, if there is room to spare.
    const HEAD_START: usize = 8;

    pub fn new(program: &Program, needs: Needs) -> Self {
        let lifetime = |bytes: usize, first, last| Lifetime {
            bytes: bytes.next_multiple_of(Self::ALIGNMENT),
            first,
            last,
        };
        let mut uses: Vec<Option<(usize, usize)>> = vec![None; program.buffers.len()];
        for (step, op) in program.ops().enumerate() {
            for (view, _) in op.views() {
                uses[view.buffer.0].get_or_insert((step, step)).1 = step;
            }
        }
        let buffers = program.buffers.iter().zip(uses).map(|(&bytes, used)| {
            used.map_or(lifetime(0, 0, 0), |(first, last)| lifetime(bytes, first, last))
        });
        let workspaces = needs.workspaces.iter().enumerate().map(|(i, &n)| lifetime(n, i, i));
        let prepared = lifetime(needs.prepared, 0, program.steps.len());
        let mut lifetimes: Vec<_> = buffers.chain(workspaces).chain([prepared]).collect();
        let wishes = needs.background.iter().flat_map(|&step| {
            let views = program.steps[step].op.views().into_iter();
            views.map(move |(view, _)| (view.buffer.0, step + Self::HEAD_START))
        });
        prolong(&mut lifetimes, wishes);

        let (mut offsets, bytes) = pack(&lifetimes);
        let prepared = offsets.pop().expect("the prepared block was pushed last");
        let workspaces = offsets.split_off(program.buffers.len());
        Self {
            buffers: offsets,
            workspaces,
            prepared,
            needs,
            bytes,
            live_bytes: live_bound(&lifetimes),
        }
    }
}
