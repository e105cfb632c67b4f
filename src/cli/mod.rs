//! The command line: finds the command, turns its arguments into options, and runs it.

mod arguments;
mod check;
mod detector;
mod flags;
mod help;
mod init;
mod runs;
mod suggest;
mod tools;
mod train;
mod words;

use crate::commands::json_output::Destination;
use crate::error::{Error, Result};
use crate::os::{self, errln};
use crate::report;
use crate::session::Device;
use arguments::Arguments;
use flags::Flag;
use std::ffi::OsString;
use std::panic;
use std::process::ExitCode;
use words::SplitWords;

struct Command {
    /// Either one word (`export`) or two (`detector train`).
    name: &'static str,
    /// The positional arguments, as in `DATA CFG [WEIGHTS] [IMAGE...]`. Brackets mark an optional
    /// operand, and dots one that may repeat.
    operands: &'static str,
    /// The description in the help. Its first line also appears in the list of commands.
    summary: &'static str,
    /// The flags that have an effect, in the order of the help.
    flags: &'static [Flag],
    /// Whether to print Darknet's opening lines about the GPU and OpenCV before the command runs.
    prints_banner: bool,
    run: fn(&Arguments) -> Result<()>,
}

impl Command {
    fn takes_flag(&self, flag: Flag) -> bool {
        self.flags.contains(&flag)
    }

    fn usage(&self) -> String {
        format!("usage: darknet {} {}", self.name, self.operands)
    }

    fn words_in_name(&self) -> usize {
        self.name.split(' ').count()
    }

    /// Yields each operand's name, and its form in the usage line: `("IMAGE", "[IMAGE...]")`.
    fn usage_words(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.operands.split_whitespace().map(|usage| (usage.trim_matches(['[', ']', '.']), usage))
    }

    /// False if DATA only gives the names of the classes.
    fn reads_labels(&self) -> bool {
        !self.has_operand("IMAGE") && !self.has_operand("VIDEO")
    }

    fn has_operand(&self, operand: &str) -> bool {
        self.usage_words().any(|(name, _)| name == operand)
    }
}

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    train::TRAIN,
    train::PLAN,
    runs::COMPARE,
    runs::REPEAT,
    detector::MAP,
    detector::TEST,
    detector::DEMO,
    detector::VALID,
    detector::RECALL,
    init::INIT,
    check::CHECK,
    tools::CALC_ANCHORS,
    detector::DETECT,
    tools::MODELS,
    tools::IMPORT,
    tools::EXPORT,
    tools::PARTIAL,
    tools::AVERAGE,
    tools::OPS,
    tools::SPEED,
];

/// Darknet commands that are left out: they are not for YOLO detectors, or they edit weights.
#[rustfmt::skip]
const UNSUPPORTED_COMMANDS: &[&str] = &[
    "detector draw", "classifier", "classify", "yolo", "coco", "rnn", "vid", "go", "cifar",
    "nightmare", "art", "tag", "compare", "dice", "writing", "captcha", "voxel", "super", "3d",
    "imtest", "statistics", "visualize", "rgbgr", "rescale", "normalize", "denormalize", "reset",
    "oneoff",
];

/// The exit status after a panic: `EX_SOFTWARE` of sysexits.h.
const PANIC_EXIT_CODE: u8 = 70;

/// Exits with 0 on success, 1 on an error, 70 on a panic, and 128 plus the signal's number if a
/// signal stopped the command.
pub fn main() -> ExitCode {
    os::console::outlive_stop_button();
    panic::set_hook(Box::new(|info| {
        let place = info.location().map_or_else(String::new, |place| format!(" at {place}"));
        let cause = info.payload_as_str().unwrap_or("unknown cause");
        errln!("darknet: internal error{place}: {cause}; please report it, with the command");
    }));
    os::tune_allocator();
    os::report_allocation_failures();
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    match panic::catch_unwind(|| run(&words)) {
        Ok(Ok(())) => {
            os::stop_requested().map_or(ExitCode::SUCCESS, |stop| stop.exit_code().into())
        }
        Ok(Err(error)) => {
            errln!("Error: {error}");
            ExitCode::FAILURE
        }
        Err(_) => ExitCode::from(PANIC_EXIT_CODE),
    }
}

fn run(words: &[OsString]) -> Result<()> {
    let words = SplitWords::split(words);
    let Some(command) = words.command() else { return run_without_command(words) };
    if words.has(Flag::Help) {
        help::print_command(command);
        return Ok(());
    }
    let mut arguments = Arguments::new(words, command)?;
    arguments.warnings.iter().for_each(report::warn);
    arguments.fetch_cfg()?;
    if command.prints_banner && arguments.json() != Some(Destination::StandardOutput) {
        let runs_a_network = command.takes_flag(Flag::Gpu);
        report::network::print_banner(if runs_a_network {
            arguments.device()?
        } else {
            Device::choose(None, None)
        });
    }
    (command.run)(&arguments)
}

fn run_without_command(mut words: SplitWords) -> Result<()> {
    // Scripts run `darknet` without arguments to check that it was built, so that must succeed.
    let is_blank = |word: &OsString| word.as_encoded_bytes().trim_ascii().is_empty();
    let has_no_arguments = words.positional.iter().all(is_blank)
        && words.flags.is_empty()
        && words.unknown_flags.is_empty();
    if let Some(name) = UNSUPPORTED_COMMANDS.iter().find(|name| words.starts_with(name)) {
        return Err(Error::new(format!("`darknet {name}` is not supported"))
            .remedy("this Darknet trains and runs YOLO detectors; `darknet --help` lists how"));
    }
    if words.has(Flag::Version) || words.starts_with("version") {
        help::print_version();
    } else if words.starts_with("help") {
        words.positional.remove(0);
        words.command().map_or_else(help::print_overview, help::print_command);
    } else if words.has(Flag::Help) || has_no_arguments {
        help::print_overview();
    } else {
        // The value of an unknown flag may stand where the command's name was expected.
        for (spelling, _) in &words.unknown_flags {
            arguments::check_unknown_flag(spelling, true, Flag::ALL)?;
        }
        return Err(unknown_command_error(&words));
    }
    Ok(())
}

fn unknown_command_error(words: &SplitWords) -> Error {
    let name_len = if words.starts_with("detector") { 2 } else { 1 };
    if words.positional.len() < name_len {
        help::print_overview();
        return Error::new("no command was given");
    }
    let given: Vec<_> =
        words.positional[..name_len].iter().map(|word| word.to_string_lossy()).collect();
    let remedy = match suggest::nearest_command(&given[name_len - 1]) {
        Some(command) => format!("did you mean `darknet {}`?", command.name),
        None => "`darknet --help` lists the commands".to_owned(),
    };
    Error::new(format!("there is no command `{}`", given.join(" "))).remedy(remedy)
}
