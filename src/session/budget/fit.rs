//! Searches for training settings that fit in memory, giving up the least useful memory first.

use super::Budget;
use crate::error::Result;
use crate::loader::{Cache, CacheMode};
use std::ops::RangeInclusive;
use std::path::PathBuf;

/// The settings that trade memory for time. Only `subdivisions` changes more than rounding.
#[derive(Clone, Debug, PartialEq)]
pub struct MemorySettings {
    pub subdivisions: usize,
    pub recompute: bool,
    /// The most bytes of scratch that one op may take for a faster algorithm.
    pub workspace_limit: usize,
    /// Whether the device renders the samples, which takes room for their sources.
    pub tiles: bool,
    pub workers: usize,
    /// The number of mini-batch buffers that the loader can fill ahead of training.
    pub slots: usize,
    pub cache: Cache,
}

/// The settings that a run asks for, among which [`fit`] chooses.
#[derive(Clone, Debug)]
pub struct Request {
    /// The values of `subdivisions` that may be used, the preferred one first.
    pub subdivisions: Vec<usize>,
    /// Whether to recompute activations even where they would fit.
    pub always_recompute: bool,
    /// The values of `MemorySettings::workspace_limit` that may be used, the largest first.
    pub workspace_limits: &'static [usize],
    /// Whether the device can render the samples.
    pub tiles: bool,
    /// The ranges of `MemorySettings::workers` and `MemorySettings::slots`, from needed to useful.
    pub workers: RangeInclusive<usize>,
    pub slots: RangeInclusive<usize>,
    pub cache: CacheMode,
    pub full_cache_bytes: usize,
    pub cache_folder: PathBuf,
}

/// Returns the best choice whose `cost` fits in memory, or else the choice that needs the least.
pub fn fit(
    request: &Request,
    mut cost: impl FnMut(&MemorySettings) -> Result<Budget>,
) -> Result<MemorySettings> {
    let mut choice = MemorySettings {
        subdivisions: 0,
        recompute: false,
        workspace_limit: usize::MAX,
        tiles: false,
        workers: *request.workers.start(),
        slots: *request.slots.start(),
        cache: Cache::Off,
    };
    for &subdivisions in &request.subdivisions {
        for recompute in [request.always_recompute, true] {
            for tiles in [request.tiles, false] {
                for &workspace_limit in request.workspace_limits {
                    choice = MemorySettings {
                        subdivisions,
                        recompute,
                        tiles,
                        workspace_limit,
                        ..choice
                    };
                    if cost(&choice)?.fits() {
                        return enlarge_loader(choice, request, cost);
                    }
                }
            }
        }
    }
    Ok(choice)
}

/// Spends the remaining memory on loader threads, then on prefetching, then on the image cache.
fn enlarge_loader(
    mut choice: MemorySettings,
    request: &Request,
    mut cost: impl FnMut(&MemorySettings) -> Result<Budget>,
) -> Result<MemorySettings> {
    let choices =
        request.workers.clone().rev().map(|workers| MemorySettings { workers, ..choice.clone() });
    choice = first_that_fits(choices, &mut cost)?.unwrap_or(choice);
    let choices =
        request.slots.clone().rev().map(|slots| MemorySettings { slots, ..choice.clone() });
    choice = first_that_fits(choices, &mut cost)?.unwrap_or(choice);

    let host = cost(&choice)?.host;
    let left = (host.available.bytes - host.peak()) as usize;
    // A cache that took the last byte would push other programs into swap.
    let cache_limit = left / 4 * 3;
    let ram = Cache::Ram { bytes: request.full_cache_bytes.min(cache_limit) };
    let cache = match request.cache {
        CacheMode::Off => Cache::Off,
        // This leaves room for two more runs, which may have seen the same memory as free.
        CacheMode::Modest => Cache::Ram { bytes: request.full_cache_bytes.min(left / 3) },
        CacheMode::Ram => ram,
        CacheMode::Auto if request.full_cache_bytes <= cache_limit => ram,
        CacheMode::Auto | CacheMode::Disk => Cache::Disk { folder: request.cache_folder.clone() },
    };
    Ok(first_that_fits([MemorySettings { cache, ..choice.clone() }], &mut cost)?.unwrap_or(choice))
}

fn first_that_fits(
    choices: impl IntoIterator<Item = MemorySettings>,
    cost: &mut impl FnMut(&MemorySettings) -> Result<Budget>,
) -> Result<Option<MemorySettings>> {
    for choice in choices {
        if cost(&choice)?.fits() {
            return Ok(Some(choice));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::super::{Account, Available, Item};
    use super::*;

    fn cost(choice: &MemorySettings, free: u64) -> Budget {
        let mut host = Account::new(None, Available { bytes: free, bound: String::new() });
        let activations = if choice.recompute { 600 } else { 1000 };
        host.add(Item::Activations, activations / choice.subdivisions);
        host.add(Item::Workspace, choice.workspace_limit.min(500));
        let slot = if choice.tiles { 40 } else { 20 };
        host.add(Item::Loader, 10 * choice.workers + slot * choice.slots);
        if let Cache::Ram { bytes } = choice.cache {
            host.add(Item::Cache, bytes);
        }
        Budget { host, devices: Vec::new() }
    }

    fn request(cache: CacheMode) -> Request {
        Request {
            subdivisions: vec![1, 2, 4],
            always_recompute: false,
            workspace_limits: &[0],
            tiles: false,
            workers: 1..=2,
            slots: 2..=4,
            cache,
            full_cache_bytes: 300,
            cache_folder: PathBuf::new(),
        }
    }

    fn fitted(cache: CacheMode, free: u64) -> MemorySettings {
        fit(&request(cache), |choice| Ok(cost(choice, free))).unwrap()
    }

    #[test]
    fn gives_up_cache_then_prefetch_then_stored_activations_then_mini_batch_size() {
        let at = |free| {
            let MemorySettings { subdivisions, recompute, slots, cache, .. } =
                fitted(CacheMode::Ram, free);
            (
                subdivisions,
                recompute,
                slots,
                if let Cache::Ram { bytes } = cache { bytes } else { 0 },
            )
        };
        assert_eq!(at(5000), (1, false, 4, 300));
        assert_eq!(at(1200), (1, false, 4, 75));
        assert_eq!(at(1060), (1, false, 2, 0));
        assert_eq!(at(700), (1, true, 4, 0));
        assert_eq!(at(600), (2, false, 4, 0));
        assert_eq!(at(200), (4, true, 2, 0));
    }

    #[test]
    fn gives_up_workspace_before_stored_activations_and_takes_it_back_if_it_can() {
        let request =
            Request { workspace_limits: &[usize::MAX, 100, 0], ..request(CacheMode::Off) };
        let at = |free| {
            let choice = fit(&request, |choice| Ok(cost(choice, free))).unwrap();
            (choice.subdivisions, choice.recompute, choice.workspace_limit)
        };
        assert_eq!(at(1550), (1, false, usize::MAX));
        assert_eq!(at(1549), (1, false, 100));
        assert_eq!(at(1050), (1, false, 0));
        assert_eq!(at(1049), (1, true, 100));
        assert_eq!(at(0), (4, true, 0));
    }

    #[test]
    fn a_request_to_recompute_holds_however_much_is_free() {
        let request = Request { always_recompute: true, ..request(CacheMode::Off) };
        for (free, subdivisions) in [(5000, 1), (600, 2)] {
            let choice = fit(&request, |choice| Ok(cost(choice, free))).unwrap();
            assert_eq!((choice.subdivisions, choice.recompute), (subdivisions, true));
        }
    }

    #[test]
    fn gives_up_tiles_after_prefetch_and_before_stored_activations() {
        let request = Request { tiles: true, ..request(CacheMode::Off) };
        let at = |free| {
            let choice = fit(&request, |choice| Ok(cost(choice, free))).unwrap();
            (choice.subdivisions, choice.recompute, choice.tiles, choice.slots)
        };
        assert_eq!(at(5000), (1, false, true, 4));
        assert_eq!(at(1090), (1, false, true, 2));
        assert_eq!(at(1060), (1, false, false, 2));
        assert_eq!(at(650), (1, true, false, 2));
    }

    #[test]
    fn a_cache_that_was_not_asked_for_takes_at_most_a_third_of_what_is_left_and_no_disk() {
        for (free, bytes) in [(50_000, 300), (1700, 200), (1100, 0)] {
            let (choice, without) = (fitted(CacheMode::Modest, free), fitted(CacheMode::Off, free));
            assert_eq!(choice, MemorySettings { cache: Cache::Ram { bytes }, ..without });
        }
    }

    #[test]
    fn a_choice_fits_whenever_any_does() {
        for free in 0..2000 {
            assert_eq!(cost(&fitted(CacheMode::Ram, free), free).fits(), free >= 200, "{free}");
        }
    }

    #[test]
    fn an_automatic_cache_moves_to_disk_when_memory_cannot_hold_it_all() {
        assert_eq!(fitted(CacheMode::Auto, 1500).cache, Cache::Ram { bytes: 300 });
        assert!(matches!(fitted(CacheMode::Auto, 1400).cache, Cache::Disk { .. }));
    }
}
