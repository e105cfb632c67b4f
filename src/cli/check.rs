//! Defines the command `detector check`, which validates a dataset.

use super::{Arguments, Command, Flag};
use crate::commands::check::{self, CheckOptions};
use crate::error::Result;

pub const CHECK: Command = Command {
    name: "detector check",
    operands: "DATA [CFG]",
    summary: "Report every problem in the files, and what the labels hold\n\
              It decodes every image. With a cfg, it also tells how large the boxes are at the\n\
              network's size and how well the anchors fit. It fails if training would be refused.",
    flags: &[Flag::Epochs, Flag::Size, Flag::Batch, Flag::Threads],
    prints_banner: false,
    run,
};

fn run(arguments: &Arguments) -> Result<()> {
    check::run(&CheckOptions {
        data: arguments.required("DATA"),
        cfg: arguments.optional("CFG"),
        overrides: arguments.overrides()?,
        threads: arguments.value(Flag::Threads)?.unwrap_or_else(crate::os::cpu_count),
    })
}
