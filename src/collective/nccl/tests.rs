//! The real library on one real card, or the test double. The network is that of `GPU_CHECK_CFG`.

use super::*;
use crate::os;
use crate::tests::gpu::{Workbench, open};
use std::io::{Read, Write};
use std::process::{Command, Stdio};

const TWO_MEMBERS: &str =
    "collective::nccl::tests::two_members_sum_and_one_outlives_the_others_stall";

struct Linked {
    bench: Workbench,
    session: Session,
    nccl: Nccl,
}

fn read(session: &mut Session, store: Store) -> Vec<f32> {
    let mut floats = vec![0.0; session.capacity().floats(store)];
    session.backend().read(store, 0, &mut floats).map(|()| floats).unwrap()
}

impl Linked {
    /// Joins, and checks the memory that this takes and the sums. All members get the same images.
    fn new(id: impl FnOnce(&Api) -> UniqueId, member: usize, members: usize) -> Self {
        let (bench, api) = (Workbench::new(), Api::get().unwrap());
        let mut session = bench.blueprint(open()).build().unwrap();
        session.initialize(1).unwrap();
        bench.sum_gradients(&mut session, &bench.iteration(1));
        let own = read(&mut session, Store::Gradients);
        clear_sums(&mut session).unwrap();

        let id = id(api);
        let used = |session: &mut Session| {
            let device = session.backend().device_memory().unwrap().unwrap();
            [device.total - device.free, os::memory_use().resident as usize]
        };
        let before = used(&mut session);
        let joining =
            start_joining(api, id, gpu_of(&mut session).remote().unwrap(), member, members);
        let joined = wait_for_members(vec![joining.unwrap()], &World::alone());
        let nccl = Nccl::of(joined.unwrap().unwrap());
        bench.sum_gradients(&mut session, &bench.iteration(1));
        nccl.sum(0, &mut session).unwrap();
        session.backend().read(Store::Losses, 0, &mut [0.0]).unwrap();
        let after = used(&mut session);
        // The card's figure includes what the other member takes on it.
        let device = after[0].saturating_sub(before[0]) / members;
        let host = after[1].saturating_sub(before[1]);
        let planned = memory::footprint(1, members);
        println!(
            "figures: NCCL with {members} member(s) takes {} MiB of {} planned on the card, and {} \
             of {} on the host",
            device >> 20,
            planned.device >> 20,
            host >> 20,
            planned.host >> 20
        );
        let sums = read(&mut session, Store::Gradients);
        let [error, size] = sums.iter().zip(&own).fold([0.0; 2], |[error, size], (&sum, &own)| {
            let expected = f64::from(own) * members as f64;
            [error + (f64::from(sum) - expected).powi(2), size + expected.powi(2)]
        });
        assert!((error / size).sqrt() < 0.05, "{error} of {size}");
        assert!(device <= planned.device && host <= planned.host);

        session.update(&bench.iteration(1)).unwrap();
        assert!(!session.outcome().unwrap().skipped);
        assert_eq!(nccl.check(), Ok(()));
        Self { bench, session, nccl }
    }

    /// Queues an iteration, and checks that the weights stay as they are if `cancel` follows.
    fn assert_cancels(mut self, cancel: impl FnOnce(&Nccl, &mut Session)) {
        let (weights, iteration) =
            (read(&mut self.session, Store::Parameters), self.bench.iteration(2));
        self.bench.sum_gradients(&mut self.session, &iteration);
        cancel(&self.nccl, &mut self.session);
        assert!(self.session.outcome().unwrap().skipped);
        self.nccl.close();
        assert!(read(&mut self.session, Store::Parameters) == weights);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn one_member_sums_within_its_planned_memory_and_aborts() {
    let linked = Linked::new(|api| api.unique_id().unwrap(), 0, 1);
    let iteration = linked.bench.iteration(2);
    linked.assert_cancels(|nccl, session| {
        nccl.members[0].gpu.cancel_updates();
        nccl.sum(0, session).unwrap();
        session.update(&iteration).unwrap();
    });
}

/// NCCL lets two processes share a card if it takes them for two machines, which then talk over
/// the loopback device. So this runs its kernels, which one member does not.
#[test]
#[ignore = "needs a GPU"]
fn two_members_sum_and_one_outlives_the_others_stall() {
    if std::env::var_os("NCCL_HOSTID").is_some_and(|host| host == "second") {
        return second_member();
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", TWO_MEMBERS, "--nocapture"]);
    command.env("NCCL_HOSTID", "second");
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut second = command.spawn().unwrap();
    let share_id = |api: &Api| {
        let id = api.unique_id().unwrap();
        second.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        second.stdin.as_mut().unwrap().write_all(&id.0).map(|()| id).unwrap()
    };
    let linked = Linked::new(share_id, 0, 2);
    let iteration = linked.bench.iteration(2);
    linked.assert_cancels(|nccl, session| {
        nccl.sum(0, session).unwrap();
        session.update(&iteration).unwrap();
        for _ in 0..20 {
            thread::sleep(JOIN_POLL_PERIOD);
            assert!(session.backend().is_updating().unwrap() && nccl.check().is_ok());
        }
        nccl.abort();
    });
    let second = second.wait_with_output().unwrap();
    assert!(second.status.success(), "{}", String::from_utf8_lossy(&second.stderr));
}

fn second_member() {
    let receive_id = |_: &Api| {
        let mut id = UniqueId([0; _]);
        eprintln!();
        std::io::stdin().read_exact(&mut id.0).map(|()| id).unwrap()
    };
    let linked = Linked::new(receive_id, 1, 2);
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    linked.nccl.close();
}
