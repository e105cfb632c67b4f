//! Compiles every kernel for the cards, and holds what each takes against their limits.

#[expect(dead_code, reason = "the build script uses the rest")]
#[path = "../build.rs"]
mod build;

use super::cards::*;
use std::collections::BTreeMap;
use std::process::Command;

const MAX_THREAD_REGISTERS: usize = 255;
/// A thread's registers are allocated in units of this many.
const REGISTER_UNIT: usize = 8;
/// The driver's default. Beyond it, the first launch allocates more for every thread on the card.
const STACK_BYTES: usize = 1024;
/// A few spilled words stay in the L1 cache.
const MAX_SPILLED_BYTES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq)]
struct Kernel {
    name: String,
    /// The launch bounds: the threads of a block, and the blocks that a multiprocessor must hold.
    threads: usize,
    blocks: usize,
    registers: usize,
    shared_bytes: usize,
    stack_bytes: usize,
    spilled_bytes: usize,
}

impl Kernel {
    fn excesses(&self, card: &Card) -> Vec<String> {
        let threads = self.blocks * self.threads.next_multiple_of(WARP);
        let registers = threads * self.registers.next_multiple_of(REGISTER_UNIT);
        let shared = self.blocks * (self.shared_bytes + RESERVED_SHARED_BYTES);
        let uses = [
            ("threads a block", self.threads, MAX_BLOCK_THREADS),
            ("registers a thread", self.registers, MAX_THREAD_REGISTERS),
            ("shared bytes a block", self.shared_bytes, STATIC_SHARED_BYTES),
            ("bytes of stack", self.stack_bytes, STACK_BYTES),
            ("spilled bytes", self.spilled_bytes, MAX_SPILLED_BYTES),
            ("blocks an SM", self.blocks, card.blocks_per_sm),
            ("threads an SM", threads, card.threads_per_sm),
            ("registers an SM", registers, REGISTERS_PER_SM),
            ("shared bytes an SM", shared, card.shared_kib_per_sm << 10),
        ];
        let excesses = uses.into_iter().filter(|(_, used, limit)| used > limit);
        excesses.map(|(what, used, limit)| format!("{used} {what}, of {limit}")).collect()
    }
}

/// Reads the launch bounds from the PTX, and the rest from what `ptxas -v` printed.
fn parse(ptx: &str, log: &str) -> Vec<Kernel> {
    let number = |word: Option<&str>| word?.parse::<usize>().ok();
    let is_gap = |c: char| !c.is_ascii_digit();
    let after = |text: &str, key| number(text.split_once(key)?.1.trim_start().split(is_gap).next());
    let before = |text: &str, key| number(text.split_once(key)?.0.rsplit(' ').next());
    let kernel = |entry: &str| {
        let (name, head) = entry.split_once('{')?.0.split_once('(')?;
        let report = log.split_once(&format!("Compiling entry function '{name}'"))?.1;
        let report = report.split("Compiling entry function").next()?;
        Some(Kernel {
            name: name.to_owned(),
            threads: after(head, ".maxntid")?,
            blocks: after(head, ".minnctapersm").unwrap_or(1),
            registers: after(report, "Used")?,
            shared_bytes: before(report, " bytes smem").unwrap_or(0),
            stack_bytes: before(report, " bytes stack frame")?,
            spilled_bytes: before(report, " bytes spill stores")?,
        })
    };
    let unreadable = |entry: &str| panic!("no launch bounds or report: {:?}", entry.lines().next());
    let entries = ptx.split(".entry ").skip(1);
    entries.map(|entry| kernel(entry).unwrap_or_else(|| unreadable(entry))).collect()
}

fn compile(architecture: u32) -> Vec<Kernel> {
    let folder = tempfile::tempdir().unwrap();
    let mut nvcc = Command::new(build::find_nvcc());
    nvcc.args(build::FLAGS).args([
        "-cubin",
        "-Xptxas=-v",
        &format!("-arch=sm_{architecture}"),
        "-keep",
    ]);
    nvcc.arg("-keep-dir").arg(folder.path()).arg("-o").arg(folder.path().join("kernels.cubin"));
    let output = nvcc.arg(format!("{}/kernels.cu", build::KERNELS)).output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{log}");
    let kernels = parse(&std::fs::read_to_string(folder.path().join("kernels.ptx")).unwrap(), &log);
    assert!(kernels.iter().any(|kernel| kernel.name == "set_scalars"), "{log}");
    let most = |of: fn(&Kernel) -> usize| kernels.iter().map(of).max().unwrap();
    println!(
        "sm_{architecture}: {} kernels, with at most {} registers, {} shared bytes and {} of stack",
        kernels.len(),
        most(|kernel| kernel.registers),
        most(|kernel| kernel.shared_bytes),
        most(|kernel| kernel.stack_bytes)
    );
    for kernel in kernels.iter().filter(|kernel| kernel.spilled_bytes > 0) {
        println!("  {} spills {} bytes", kernel.name, kernel.spilled_bytes);
    }
    kernels
}

/// The machine code that a default build has for the card.
fn shipped_architecture(card: &Card) -> Option<u32> {
    let runs = |number: &u32| number / 10 == card.capability / 10 && *number <= card.capability;
    build::ARCHITECTURES.iter().map(|number| number.parse().unwrap()).filter(runs).max()
}

/// Checks the shipped code and the card's own, of the architectures that are wanted.
fn check(is_wanted: impl Fn(u32) -> bool) {
    let (mut compiled, mut faults) = (BTreeMap::new(), Vec::new());
    for card in &CARDS {
        let mut architectures = vec![shipped_architecture(card).unwrap(), card.capability];
        architectures.dedup();
        for number in architectures.into_iter().filter(|&number| is_wanted(number)) {
            for kernel in compiled.entry(number).or_insert_with(|| compile(number)) {
                let place = format!("{} for sm_{number} on the {}", kernel.name, card.name);
                faults.extend(kernel.excesses(card).iter().map(|what| format!("{place}: {what}")));
            }
        }
    }
    assert!(!compiled.is_empty() && faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "needs nvcc"]
fn kernels_fit_the_cards_that_run_sm_80() {
    check(|architecture| architecture == 80);
}

#[test]
#[ignore = "needs nvcc, and takes minutes"]
fn kernels_fit_every_card() {
    check(|_| true);
}

#[test]
fn a_default_build_has_machine_code_for_every_card() {
    assert_eq!(CARDS.each_ref().map(shipped_architecture), [80, 80, 120, 80, 90].map(Some));
}

#[test]
fn a_kernel_is_held_to_each_cards_limits() {
    let ptx = ".visible .entry big(\n.param .u64 big_param_0\n)\n.maxntid 256, 1, 1\n\
               .minnctapersm 4\n{\nret;\n}";
    let log = "ptxas info    : Compiling entry function 'big' for 'sm_80'\n\
               ptxas info    : Function properties for big\n    \
               72 bytes stack frame, 68 bytes spill stores, 76 bytes spill loads\n\
               ptxas info    : Used 64 registers, used 1 barriers, 32768 bytes smem, 360 bytes cmem[0]";
    let kernel = &parse(ptx, log)[0];
    let excesses = |name| kernel.excesses(Card::named(name).unwrap());
    assert_eq!(excesses("a100"), ["68 spilled bytes, of 64"]);
    assert_eq!(excesses("RTX-3060")[1..], ["135168 shared bytes an SM, of 102400"]);
}
