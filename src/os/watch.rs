//! The files that the process is waiting for, so that a stall can be reported by name.

use super::ForkHandlers;
use crate::error::Warning;
use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

const WATCHER_STACK_BYTES: usize = 128 << 10;
const LOOKS_PER_PATIENCE: u32 = 20;

/// Without a watcher, waits are not recorded.
static WATCHERS: AtomicUsize = AtomicUsize::new(0);
static WAITS: Mutex<Vec<Wait>> = Mutex::new(Vec::new());
static NEXT_ID: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static IS_WAITING: Cell<bool> = const { Cell::new(false) };
    static HELD: Cell<Option<MutexGuard<'static, Vec<Wait>>>> = const { Cell::new(None) };
}

struct Wait {
    id: u64,
    file: PathBuf,
    since: Instant,
    reports: u32,
}

/// Ends a wait, also in a panic.
struct Waiting(u64);

impl Drop for Waiting {
    fn drop(&mut self) {
        waits().retain(|wait| wait.id != self.0);
        IS_WAITING.set(false);
    }
}

struct Watching;

impl Drop for Watching {
    fn drop(&mut self) {
        WATCHERS.fetch_sub(1, Relaxed);
    }
}

fn waits() -> MutexGuard<'static, Vec<Wait>> {
    WAITS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The child of a fork has none of the other threads, so it must inherit neither their lock nor
/// their waits.
fn guard_against_forks() {
    extern "C" fn before() {
        _ = HELD.try_with(|held| held.set(Some(waits())));
    }
    extern "C" fn in_parent() {
        _ = HELD.try_with(Cell::take);
    }
    extern "C" fn in_child() {
        if let Ok(Some(mut waits)) = HELD.try_with(Cell::take) {
            waits.clear();
        }
    }
    static HANDLERS: ForkHandlers = ForkHandlers::new(before, in_parent, in_child);
    HANDLERS.install();
}

/// Runs `work`, which is quick unless `file` stalls. Of nested calls, the outermost counts.
pub fn watched<T>(file: &Path, work: impl FnOnce() -> T) -> T {
    if WATCHERS.load(Relaxed) == 0 || IS_WAITING.replace(true) {
        return work();
    }
    let waiting = Waiting(NEXT_ID.fetch_add(1, Relaxed));
    let wait = Wait { id: waiting.0, file: file.to_owned(), since: Instant::now(), reports: 0 };
    waits().push(wait);
    work()
}

/// A file whose reads and writes are watched one by one, so that a long one is no stall.
pub struct Watched<'a, T>(pub &'a Path, pub T);

impl<'a> Watched<'a, File> {
    /// For reading.
    pub fn open(path: &'a Path) -> io::Result<Self> {
        watched(path, || File::open(path)).map(|file| Self(path, file))
    }
}

impl<T: Read> Read for Watched<'_, T> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        watched(self.0, || self.1.read(into))
    }
}

impl<T: Write> Write for Watched<'_, T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        watched(self.0, || self.1.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        watched(self.0, || self.1.flush())
    }
}

/// While `work` runs, another thread reports every wait in the process that outlasts `patience`,
/// and again each time that it has doubled.
pub fn watch_for_stalls<T>(
    patience: Duration,
    report: impl Fn(&Warning) + Send,
    work: impl FnOnce() -> T,
) -> T {
    guard_against_forks();
    WATCHERS.fetch_add(1, Relaxed);
    let _watching = Watching;
    thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        let watch = move || {
            let pause = patience / LOOKS_PER_PATIENCE;
            while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                overdue(patience).iter().for_each(&report);
            }
        };
        let builder = thread::Builder::new().name("watch".into()).stack_size(WATCHER_STACK_BYTES);
        // The work matters more than its watch.
        _ = builder.spawn_scoped(scope, watch);
        work()
    })
}

fn overdue(patience: Duration) -> Vec<Warning> {
    let tell = |wait: &mut Wait| {
        let waited = wait.since.elapsed();
        (waited >= patience.saturating_mul(2_u32.saturating_pow(wait.reports))).then(|| {
            wait.reports += 1;
            Warning::new(format!("still waiting for this file after {} seconds", waited.as_secs()))
                .in_file(&wait.file)
                .remedy("check the disk or network that it is on")
        })
    };
    waits().iter_mut().filter_map(tell).collect()
}

/// Runs `work` on another thread, and `release` once a stall of `file` has been reported.
#[cfg(test)]
pub fn once_stalled<T: Send>(
    file: &Path,
    work: impl FnOnce() -> T + Send,
    release: impl FnOnce(),
) -> T {
    let (tell, told) = mpsc::channel();
    let report = move |stall: &Warning| _ = tell.send(stall.to_string());
    // Watchers of other tests would take the report, and the next one comes ever later.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    thread::scope(|scope| {
        let worker = scope.spawn(|| watch_for_stalls(Duration::from_millis(20), report, work));
        let expected = format!("{}: still waiting", file.display());
        assert!(told.iter().any(|stall| stall.starts_with(&expected)), "no stall was reported");
        release();
        worker.join().unwrap()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_outermost_file_is_named_and_forgotten_afterwards() {
        let (outer, (release, released)) = (Path::new("outer"), mpsc::channel::<()>());
        let names = || waits().iter().map(|wait| wait.file.clone()).collect::<Vec<_>>();
        let stall = move || watched(outer, || watched(Path::new("inner"), || released.recv()));
        let check = move || {
            assert!(!names().contains(&"inner".into()));
            release.send(()).unwrap();
        };
        once_stalled(outer, stall, check).unwrap();
        assert!(!names().contains(&outer.into()));
    }
}
