//! Places blocks of known lifetime in one allocation, so that those alive together never overlap.

use crate::rng::{Purpose, Rng};
use std::cmp::Reverse;

/// A block that is needed from step `first` to step `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime {
    pub bytes: usize,
    pub first: usize,
    pub last: usize,
}

impl Lifetime {
    fn overlaps(&self, other: &Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

/// The bytes that are alive at each step.
fn live_bytes(blocks: &[Lifetime]) -> Vec<usize> {
    let steps = blocks.iter().map(|block| block.last + 2).max().unwrap_or(0);
    let (mut allocated, mut freed) = (vec![0; steps], vec![0; steps]);
    for block in blocks {
        allocated[block.first] += block.bytes;
        freed[block.last + 1] += block.bytes;
    }
    let mut live = 0;
    let advance = |step: usize| {
        live = live + allocated[step] - freed[step];
        live
    };
    (0..steps).map(advance).collect()
}

/// The most bytes that are alive at once. No packing is smaller.
pub fn live_bound(blocks: &[Lifetime]) -> usize {
    live_bytes(blocks).into_iter().max().unwrap_or(0)
}

/// Keeps each `(block, step)` of `wishes` alive up to that step, as far as [`live_bound`] allows.
pub fn prolong(blocks: &mut [Lifetime], wishes: impl Iterator<Item = (usize, usize)>) {
    let (mut live, bound) = (live_bytes(blocks), live_bound(blocks));
    for (index, last) in wishes {
        let block = &mut blocks[index];
        for bytes in live.iter_mut().take(last + 1).skip(block.last + 1) {
            if *bytes + block.bytes > bound {
                break;
            }
            *bytes += block.bytes;
            block.last += 1;
        }
    }
}

/// Returns each block's offset, and the total size. Offsets are sums of block sizes, so they
/// have any alignment that all sizes have.
pub fn pack(blocks: &[Lifetime]) -> (Vec<usize>, usize) {
    // Optimal packing is NP-hard and no order suits both training and inference, so try several.
    const ATTEMPTS: u64 = 24;
    let good_enough = live_bound(blocks) + live_bound(blocks) / 50;
    let mut best = (Vec::new(), usize::MAX);
    for attempt in 0..ATTEMPTS {
        let mut rng = Rng::new(attempt, Purpose::TestData, &[]);
        let mut order: Vec<usize> = (0..blocks.len()).collect();
        order.sort_by_cached_key(|&index| {
            let Lifetime { bytes, first, last } = blocks[index];
            let steps = last - first + 1;
            let priority = [steps, bytes, bytes.saturating_mul(steps)][attempt as usize % 3];
            let noise = if attempt < 3 { 1.0 } else { rng.scale(2.0) };
            Reverse((priority as f64 * f64::from(noise)) as usize)
        });
        let packing = first_fit(blocks, &order);
        if packing.1 < best.1 {
            best = packing;
        }
        if best.1 <= good_enough {
            break;
        }
    }
    best
}

fn first_fit(blocks: &[Lifetime], order: &[usize]) -> (Vec<usize>, usize) {
    let mut offsets = vec![0; blocks.len()];
    let mut placed: Vec<(usize, Lifetime)> = Vec::with_capacity(blocks.len());
    let mut total = 0;
    for &index in order.iter().filter(|&&index| blocks[index].bytes > 0) {
        let block = blocks[index];
        let mut offset = 0;
        for (start, other) in placed.iter().filter(|(_, other)| other.overlaps(&block)) {
            if offset + block.bytes <= *start {
                break;
            }
            offset = offset.max(start + other.bytes);
        }
        placed.insert(placed.partition_point(|&(start, _)| start < offset), (offset, block));
        offsets[index] = offset;
        total = total.max(offset + block.bytes);
    }
    (offsets, total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_prolonged_only_into_spare_room() {
        let mut blocks = [(4, 0, 0), (6, 0, 1), (3, 1, 2), (7, 3, 3), (1, 4, 9)]
            .map(|(bytes, first, last)| Lifetime { bytes, first, last });
        prolong(&mut blocks, [(0, 5), (1, 5), (2, 5), (4, 2)].into_iter());
        assert_eq!(blocks.map(|block| block.last), [0, 2, 5, 3, 9]);
        assert_eq!(live_bound(&blocks), 10);
    }

    #[test]
    fn blocks_alive_together_never_overlap() {
        for seed in 0..100 {
            let mut rng = Rng::new(seed, Purpose::TestData, &[]);
            let mut block = |_| {
                let first = rng.below(30);
                Lifetime { bytes: 64 * rng.below(50), first, last: first + rng.below(12) }
            };
            let blocks: Vec<_> = (0..seed).map(&mut block).collect();
            let (offsets, total) = pack(&blocks);
            assert!(total >= live_bound(&blocks));
            for (i, a) in blocks.iter().enumerate() {
                assert!(offsets[i] % 64 == 0 && offsets[i] + a.bytes <= total);
                for (j, b) in blocks[..i].iter().enumerate().filter(|(_, b)| a.overlaps(b)) {
                    let shared = offsets[i].max(offsets[j])
                        ..(offsets[i] + a.bytes).min(offsets[j] + b.bytes);
                    assert!(shared.is_empty(), "seed {seed}: blocks {i} and {j} overlap");
                }
            }
        }
    }

    #[test]
    fn a_chain_needs_two_blocks() {
        let chain: Vec<_> =
            (0..9).map(|i| Lifetime { bytes: 100, first: i, last: i + 1 }).collect();
        assert_eq!((live_bound(&chain), pack(&chain).1), (200, 200));
    }
}
