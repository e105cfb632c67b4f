//! A thread on each rank, by which rank 0 learns that another has failed or gone, and they that it
//! has. MPI does not notice a rank that has frozen, lost its machine or, under some launchers, died.

use super::{Alarm, Text, alarm};
use crate::error::{Error, Result};
use crate::os;
use bytemuck::{Pod, Zeroable};
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, bounded};
use mpi::request::{Request, StaticScope};
use mpi::topology::{Process, SimpleCommunicator};
use mpi::traits::{Communicator, Destination, Source};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

const PERIOD: Duration = Duration::from_millis(100);
/// The timeout is counted in heartbeats and not by the clock, so the whole job can be suspended.
const MAX_MISSED: u32 = 200;
/// A stop signal after so many missed heartbeats is the launcher's, which has seen the rank die.
const MISSED_BEFORE_SIGNAL: u32 = 6;
/// For a heartbeat thread that is stuck in MPI. On a busy machine, a live one may be late.
const ORDER_TIMEOUT: Duration = Duration::from_secs(1);
const TAG: i32 = 1;

const ALIVE: u64 = 0;
const FAILED: u64 = 1;
const FINISHED: u64 = 2;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Beat {
    state: u64,
    /// The iteration of rank 0's checkpoint.
    saved: u64,
    failure: Text,
}

enum Order {
    BeatNow,
    Finish,
}

pub struct Heartbeat {
    orders: Sender<Order>,
    thread: JoinHandle<()>,
}

impl Heartbeat {
    pub fn start(alarm: Arc<Alarm>) -> Result<Self> {
        let (orders, queue) = bounded(0);
        let thread = thread::Builder::new().name("heartbeat".into());
        let cannot = |cause| Error::new(format!("cannot start the ranks' heartbeat: {cause}"));
        Ok(Self { orders, thread: thread.spawn(move || run(&alarm, &queue)).map_err(cannot)? })
    }

    /// Returns once a heartbeat that tells of the alarm has been sent.
    pub fn beat_now(&self) {
        // The second order is taken only when the first has been carried out.
        (0..2).for_each(|_| _ = self.orders.send_timeout(Order::BeatNow, ORDER_TIMEOUT));
    }

    pub fn finish(self) {
        let _ = self.orders.send(Order::Finish);
        let _ = self.thread.join();
    }
}

/// Rank 0's peers are all the others, and their only peer is rank 0.
struct Peer<'a> {
    process: Process<'a>,
    /// It is never freed, since MPI may read it for as long as the peer is frozen.
    outgoing: *mut Beat,
    /// A request must not be dropped while it is pending.
    sending: ManuallyDrop<Option<Request<'static, [u8]>>>,
    latest: Beat,
    missed: u32,
}

impl Peer<'_> {
    /// Never blocks, since the peer may have frozen. Does nothing while the last beat is under way.
    fn send(&mut self, beat: Beat) {
        *self.sending = self.sending.take().and_then(|request| request.test().err());
        self.sending.get_or_insert_with(|| {
            // SAFETY: the memory is never freed, and no request is reading it now.
            let outgoing = unsafe {
                self.outgoing.write(beat);
                &*self.outgoing
            };
            self.process.immediate_send_with_tag(StaticScope, bytemuck::bytes_of(outgoing), TAG)
        });
    }

    /// Lets the next beat leave at once. A beat is under way until the peer has looked for it, by
    /// when this process may have ended.
    fn abandon_beat(&mut self) {
        std::mem::forget(self.sending.take());
        self.outgoing = Box::into_raw(Box::new(Beat::zeroed()));
    }

    fn receive(&mut self) {
        self.process.receive_into_with_tag(bytemuck::bytes_of_mut(&mut self.latest), TAG);
        self.missed = 0;
    }

    fn why_gone(&self, is_just_signalled: bool) -> Option<Error> {
        let (rank, seconds) = (self.process.rank(), (PERIOD * MAX_MISSED).as_secs());
        let cause = match self.missed {
            _ if self.latest.state == FINISHED => return None,
            MAX_MISSED.. => format!("rank {rank} has been silent for {seconds} seconds"),
            MISSED_BEFORE_SIGNAL.. if is_just_signalled => format!("rank {rank} has died"),
            _ => return None,
        };
        Some(Error::new(cause).remedy("check its machine, and `dmesg` there for a lack of memory"))
    }
}

fn run(alarm: &Alarm, orders: &Receiver<Order>) {
    let world = SimpleCommunicator::world();
    let is_root = world.rank() == 0;
    let peer = |rank| Peer {
        process: world.process_at_rank(rank),
        outgoing: Box::into_raw(Box::new(Beat::zeroed())),
        sending: ManuallyDrop::new(None),
        latest: Beat::zeroed(),
        missed: 0,
    };
    let mut peers: Vec<_> = if is_root { 1..world.size() } else { 0..1 }.map(peer).collect();
    let (mut beat, mut was_signalled) = (Beat::zeroed(), false);
    loop {
        match orders.recv_timeout(PERIOD) {
            Ok(Order::Finish) => break,
            Ok(Order::BeatNow) => peers.iter_mut().for_each(Peer::abandon_beat),
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => peers.iter_mut().for_each(|peer| peer.missed += 1),
        }
        beat.saved = alarm.saved.load(Relaxed);
        if let (ALIVE, Some(cause)) = (beat.state, alarm.cause()) {
            (beat.state, beat.failure) = (FAILED, Text::of(cause));
        }
        let is_just_signalled = !was_signalled && os::stop_requested().is_some();
        was_signalled |= is_just_signalled;
        for peer in &mut peers {
            peer.send(beat);
            while peer.process.immediate_probe_with_tag(TAG).is_some() {
                peer.receive();
            }
            let has_failed = peer.latest.state == FAILED;
            if !is_root {
                alarm.saved.store(peer.latest.saved, Relaxed);
            } else if has_failed && alarm.cause().is_none() {
                alarm.raise(peer.latest.failure.error_of(peer.process.rank() as usize));
            }
            match peer.why_gone(is_just_signalled) {
                None => {}
                Some(cause) if is_root && alarm.is_watched.load(Relaxed) => _ = alarm.raise(cause),
                // Rank 0 has said why.
                Some(_) if !is_root && has_failed => alarm::exit(),
                Some(cause) => {
                    alarm.print(&cause);
                    world.abort(1);
                }
            }
        }
    }
    // MPI requires every message to be received before it is finalised.
    for peer in &mut peers {
        peer.sending.take().map(Request::wait);
        peer.send(Beat { state: FINISHED, ..beat });
    }
    for peer in &mut peers {
        while peer.latest.state != FINISHED {
            peer.receive();
        }
        peer.sending.take().map(Request::wait);
    }
}
