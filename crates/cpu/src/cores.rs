//! Finds the core on which a thread runs, and moves the thread off one. Only Linux has the calls.

#[cfg(target_os = "linux")]
pub use linux::{current, leave};

#[cfg(not(target_os = "linux"))]
pub const fn current() -> Option<usize> {
    None
}

#[cfg(not(target_os = "linux"))]
pub const fn leave(_core: usize) {}

#[cfg(target_os = "linux")]
mod linux {
    use libc::cpu_set_t;

    pub fn current() -> Option<usize> {
        // SAFETY: the call has no arguments.
        usize::try_from(unsafe { libc::sched_getcpu() }).ok()
    }

    /// Moves this thread to another of its cores, if it runs on `core`. It is not pinned there.
    pub fn leave(core: usize) {
        if current() != Some(core) {
            return;
        }
        let Some(allowed) = allowed() else { return };
        let mut others = allowed;
        // SAFETY: any bits are a set, and `core` is in one.
        unsafe {
            libc::CPU_CLR(core, &mut others);
            if !allow(&others) {
                return;
            }
            // A thread that was not restricted must also get the cores that are added later.
            let every_core =
                std::mem::transmute::<[u8; size_of::<cpu_set_t>()], cpu_set_t>([!0; _]);
            allow(&every_core);
            if !self::allowed().is_some_and(|all| libc::CPU_EQUAL(&all, &allowed)) {
                allow(&allowed);
            }
        }
    }

    /// An empty set is refused.
    fn allow(cores: &cpu_set_t) -> bool {
        // SAFETY: the call gets the set's size.
        unsafe { libc::sched_setaffinity(0, size_of::<cpu_set_t>(), cores) == 0 }
    }

    /// `None` on a machine with more cores than a set holds.
    fn allowed() -> Option<cpu_set_t> {
        // SAFETY: all zeros is the empty set, and the call gets its size.
        unsafe {
            let mut set = std::mem::zeroed();
            (libc::sched_getaffinity(0, size_of::<cpu_set_t>(), &mut set) == 0).then_some(set)
        }
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn a_thread_leaves_its_core_and_keeps_its_affinity() {
            // Two cores at most, so that on a larger machine there is a restriction to keep.
            let mut before = allowed().unwrap();
            // SAFETY: the cores are inside the set.
            unsafe {
                let cores =
                    (0..libc::CPU_SETSIZE as usize).filter(|&n| libc::CPU_ISSET(n, &before));
                let surplus: Vec<_> = cores.skip(2).collect();
                surplus.into_iter().for_each(|core| libc::CPU_CLR(core, &mut before));
            }
            assert!(allow(&before));
            // The scheduler may move it back at once, but not every time.
            let has_moved = (0..100).any(|_| {
                let core = current().unwrap();
                leave(core);
                current() != Some(core)
            });
            // SAFETY: both sets are initialised.
            unsafe {
                assert_eq!(has_moved, libc::CPU_COUNT(&before) > 1);
                assert!(libc::CPU_EQUAL(&before, &allowed().unwrap()));
            }
        }
    }
}
