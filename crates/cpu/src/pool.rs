//! A pool of persistent threads that run numbered tasks together with the calling thread.
//!
//! A job is one call of `Pool::run`. Each thread starts on its own range of the tasks, so the same
//! data stays in its cache from op to op, and then helps the others. The caller waits only for
//! workers that have joined the job, so a sleeping or descheduled worker delays nothing.
//!
//! A worker that loses its core in the middle of a task does delay everyone. So it works in turns
//! that are shorter than the scheduler's, and between them, outside any job, offers its core to
//! whoever waits for it.

use super::cores;
use super::denormals::FlushDenormals;
use crossbeam::utils::CachePadded;
use darknet_ops::error::{Error, Result};
use parking_lot::Mutex;
use std::any::Any;
use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

/// A waiting thread spins until `SPIN`, yields its core until `STAY_AWAKE`, and then sleeps.
const SPIN: Duration = Duration::from_micros(50);
const STAY_AWAKE: Duration = Duration::from_micros(500);
/// Linux lets a thread run for 1.4 to 3 ms before another gets its core.
const TURN: Duration = Duration::from_millis(1);
/// Unoptimised builds give inlined kernels large frames. Only touched pages are resident.
const STACK_BYTES: usize = 8 << 20;

// `Shared::state` holds the job's number, whether workers may join it, and how many are in it.
const NEXT_JOB: u64 = 1 << 32;
const OPEN: u64 = 1 << 31;
const JOINED: u64 = OPEN - 1;

/// Called as `work(task, thread)`.
type Work<'a> = dyn Fn(usize, usize) + Sync + 'a;

struct Job {
    work: *const Work<'static>,
    tasks: usize,
    caller: Thread,
    callers_core: Option<usize>,
}

struct Shared {
    state: CachePadded<AtomicU64>,
    job: UnsafeCell<Option<Job>>,
    /// For each thread's range of tasks, how many have been claimed.
    claimed: Box<[CachePadded<AtomicUsize>]>,
    started: AtomicUsize,
    sleepers: AtomicUsize,
    stop: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: `job` is written only while no worker has joined, and its work is `Sync`.
unsafe impl Sync for Shared {}
// SAFETY: as above; the pointer is followed only during `Pool::run`.
unsafe impl Send for Shared {}

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    process_id: u32,
}

impl Pool {
    /// `threads` counts the caller, which is thread 0.
    pub fn new(threads: usize) -> Result<Self> {
        let shared = Arc::new(Shared {
            state: CachePadded::default(),
            job: UnsafeCell::new(None),
            claimed: (0..threads).map(|_| CachePadded::default()).collect(),
            started: AtomicUsize::new(0),
            sleepers: AtomicUsize::new(0),
            stop: AtomicBool::new(false),
            panic: Mutex::new(None),
        });
        let mut pool = Self { shared, workers: Vec::new(), process_id: std::process::id() };
        for index in 1..threads {
            let shared = Arc::clone(&pool.shared);
            let builder = thread::Builder::new().name(format!("cpu-{index}"));
            let worker = builder.stack_size(STACK_BYTES).spawn(move || shared.worker_loop(index));
            pool.workers.push(worker.map_err(|cause| {
                Error::new(format!("cannot start {threads} threads: {cause}"))
                    .remedy("ask for fewer with -threads")
            })?);
        }
        // A thread allocates as it starts. Wait for that now, so that memory does not grow later.
        while pool.shared.started.load(SeqCst) < pool.workers.len() {
            thread::yield_now();
        }
        Ok(pool)
    }

    /// Calls `work` once for each task, and returns when all are done. A task's panic resumes here.
    pub fn run(&mut self, tasks: usize, work: &Work<'_>) {
        if tasks <= 1 || self.workers.is_empty() {
            return (0..tasks).for_each(|task| work(task, 0));
        }
        let shared = &*self.shared;
        shared.claimed.iter().for_each(|claimed| claimed.store(0, Relaxed));
        // SAFETY: no job is open, so no worker reads the cell. The lifetime may be erased because
        // this function returns only after the last worker has left the job.
        unsafe {
            let work = std::mem::transmute::<*const Work<'_>, *const Work<'static>>(work);
            *shared.job.get() = Some(Job {
                work,
                tasks,
                caller: thread::current(),
                callers_core: cores::current(),
            });
        }
        shared.state.fetch_add(NEXT_JOB | OPEN, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            self.workers.iter().take(tasks - 1).for_each(|worker| worker.thread().unpark());
        }
        shared.take_tasks(work, tasks, 0, || true);
        shared.state.fetch_and(!OPEN, SeqCst);
        let finished = || shared.state.load(SeqCst) & JOINED == 0;
        while !spin_until(finished) {
            thread::park();
        }
        let panic = shared.panic.lock().take();
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // A forked child has none of the threads.
        if self.process_id != std::process::id() {
            return std::mem::forget(std::mem::take(&mut self.workers));
        }
        self.shared.stop.store(true, SeqCst);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // Workers catch the panics of their tasks, so there is nothing to report.
            let _ = worker.join();
        }
    }
}

impl Shared {
    fn worker_loop(&self, thread: usize) {
        let _mode = FlushDenormals::new();
        self.started.fetch_add(1, SeqCst);
        let (mut last_job, mut end_of_turn, mut has_slept) = (0, Instant::now(), false);
        while !self.stop.load(SeqCst) {
            let is_new = |state: u64| state & OPEN != 0 && state / NEXT_JOB != last_job;
            if !spin_until(|| is_new(self.state.load(Relaxed))) {
                self.sleepers.fetch_add(1, SeqCst);
                if !is_new(self.state.load(SeqCst)) {
                    thread::park();
                    (end_of_turn, has_slept) = (Instant::now(), true);
                }
                self.sleepers.fetch_sub(1, SeqCst);
            }
            let join = |state| is_new(state).then_some(state + 1);
            if let Ok(state) = self.state.fetch_update(SeqCst, SeqCst, join) {
                let callers_core = self.work_on_job(thread, end_of_turn);
                if Instant::now() < end_of_turn {
                    last_job = state / NEXT_JOB;
                } else {
                    // With no core idle, the scheduler would leave two of our threads on one.
                    callers_core.into_iter().for_each(cores::leave);
                    if !std::mem::take(&mut has_slept) {
                        thread::yield_now();
                    }
                    end_of_turn = Instant::now() + TURN;
                }
            }
        }
    }

    /// Works on the job that this thread has joined, and leaves it. Returns the caller's core.
    fn work_on_job(&self, thread: usize, end_of_turn: Instant) -> Option<usize> {
        // SAFETY: the caller neither changes the job nor returns until this thread has left.
        let job = unsafe { (*self.job.get()).as_ref().expect("an open job has been written") };
        let (caller, callers_core) = (job.caller.clone(), job.callers_core);
        // SAFETY: as above.
        let work = unsafe { &*job.work };
        self.take_tasks(work, job.tasks, thread, || Instant::now() < end_of_turn);
        if self.state.fetch_sub(1, SeqCst) & (OPEN | JOINED) == 1 {
            caller.unpark();
        }
        callers_core
    }

    fn take_tasks(&self, work: &Work<'_>, tasks: usize, thread: usize, goes_on: impl Fn() -> bool) {
        let threads = self.claimed.len();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for owner in (thread..threads).chain(0..thread) {
                let start = (tasks * owner).div_ceil(threads);
                let count = (tasks * (owner + 1)).div_ceil(threads) - start;
                while self.claimed[owner].load(Relaxed) < count && goes_on() {
                    let claim = self.claimed[owner].fetch_add(1, Relaxed);
                    if claim < count {
                        work(start + claim, thread);
                    }
                }
            }
        }));
        if let Err(panic) = outcome {
            *self.panic.lock() = Some(panic);
        }
    }
}

/// Spins for at most `STAY_AWAKE`, and returns whether `ready` came true.
fn spin_until(ready: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while let waited = start.elapsed()
        && waited < STAY_AWAKE
    {
        if waited > SPIN {
            thread::yield_now();
        }
        for _ in 0..16 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
    }
    ready()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Barrier;

    #[test]
    fn every_task_runs_once() {
        let mut pool = Pool::new(5).unwrap();
        for tasks in 0..200 {
            let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
            pool.run(tasks, &|task, thread| {
                assert!(thread < 5);
                counts[task].fetch_add(1, Relaxed);
            });
            assert!(counts.iter().all(|count| count.load(Relaxed) == 1), "{tasks} tasks");
        }
    }

    #[test]
    fn a_worker_comes_back_to_a_job_after_its_turn() {
        let mut pool = Pool::new(2).unwrap();
        // No task ends before the other thread has one too, and each outlasts a turn.
        let (both, by_worker) = (Barrier::new(2), AtomicUsize::new(0));
        pool.run(8, &|_, thread| {
            both.wait();
            thread::sleep(2 * TURN);
            by_worker.fetch_add(thread, Relaxed);
        });
        assert_eq!(by_worker.into_inner(), 4);
    }

    #[test]
    fn idle_workers_go_to_sleep() {
        let mut pool = Pool::new(4).unwrap();
        pool.run(100, &|_, _| {});
        let are_asleep = |_| {
            thread::sleep(Duration::from_millis(10));
            pool.shared.sleepers.load(SeqCst) == 3
        };
        assert!((0..6000).any(are_asleep));
    }

    #[test]
    fn a_worker_survives_its_panic() {
        let mut pool = Pool::new(2).unwrap();
        // Neither task ends before both threads have one.
        let both = Barrier::new(2);
        let failing = |_, thread| {
            both.wait();
            assert_eq!(thread, 0, "the worker fails");
        };
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(2, &failing))).is_err());
        pool.run(2, &|_, _| _ = both.wait());
    }
}
