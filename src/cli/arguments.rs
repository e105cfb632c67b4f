//! The flags and operands of one command, and their values.

use super::Command;
use super::flags::Flag;
use super::words::{TELLING_EXTENSIONS, Words};
use crate::error::{Error, Result, Warning};
use crate::os;
use crate::report::json::Destination;
use crate::report::warn;
use crate::session::Device;
use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;

pub const MOST_THREADS: usize = 1024;

#[derive(Debug, Default)]
pub struct Arguments {
    flags: Vec<(Flag, OsString)>,
    /// Each with its name in `Command::operands`.
    operands: Vec<(&'static str, OsString)>,
    pub warnings: Vec<Warning>,
    /// The choice of `Device::automatic`, which is made and explained once.
    automatic_device: OnceCell<Device>,
}

impl Arguments {
    /// Holds the words to a command whose name they start with.
    pub fn new(mut words: Words, command: &Command) -> Result<Self> {
        words.check()?;
        check_gaps(&words.gaps, command)?;
        let mut arguments = Self { warnings: words.warnings, ..Self::default() };
        for (flag, spelling, value) in words.flags {
            let warning = match arguments.raw(flag) {
                _ if !command.takes(flag) && flag.is_tolerated() => continue,
                _ if !command.takes(flag) => {
                    format!("{spelling} has no effect on `{}`", command.name)
                }
                Some(first) if first == value => continue,
                Some(first) => {
                    format!("{spelling} is given twice; the first, {}, counts", first.display())
                }
                None => {
                    arguments.flags.push((flag, value));
                    continue;
                }
            };
            arguments.warnings.push(Warning::new(warning));
        }
        let operands = words.plain.split_off(command.words_in_name());
        arguments.name_operands(command, operands)?;
        if let Some(out) = arguments.optional("OUT").filter(|out| os::is_console(out)) {
            let error = Error::new("the model would be mixed with what the command prints");
            return Err(error.in_file(out).remedy("name a file"));
        }
        Ok(arguments)
    }

    fn name_operands(&mut self, command: &Command, mut words: Vec<OsString>) -> Result<()> {
        if command.expects("DATA") {
            let told = TELLING_EXTENSIONS.into_iter().filter(|told| command.expects(told.0));
            for (name, extension) in told {
                let tells =
                    |word: &OsString| Path::new(word).extension().is_some_and(|e| e == extension);
                self.operands
                    .extend(words.iter().position(tells).map(|at| (name, words.remove(at))));
            }
        }
        let mut words = words.into_iter();
        for (name, slot) in command.slots() {
            if self.optional(name).is_none() {
                let count = if slot.contains("...") { usize::MAX } else { 1 };
                self.operands.extend(words.by_ref().take(count).map(|word| (name, word)));
            }
            if self.optional(name).is_none() && !slot.starts_with('[') {
                let usage = format!("usage: darknet {} {}", command.name, command.operands);
                return Err(Error::new(format!("{name} is missing")).remedy(usage));
            }
        }
        let surplus = |word: OsString| {
            Warning::new(format!("`{}` is one word too many, and is ignored", word.display()))
        };
        self.warnings.extend(words.map(surplus));
        Ok(())
    }

    /// An operand that stands without brackets in `Command::operands`, and so is there.
    pub fn required(&self, name: &str) -> &Path {
        self.optional(name).expect("required operands are checked when they are named")
    }

    pub fn optional(&self, name: &str) -> Option<&Path> {
        self.all(name).next()
    }

    /// The words of an operand that ends in `...`.
    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Path> {
        self.operands.iter().filter(move |given| given.0 == name).map(|given| Path::new(&given.1))
    }

    /// An operand that is a count.
    pub fn count(&self, name: &str) -> Result<Option<usize>> {
        let parse = |word: &Path| {
            let count = word.to_str().and_then(|text| text.parse().ok());
            count.ok_or_else(|| {
                Error::new(format!("{name} must be a whole number, not `{}`", word.display()))
            })
        };
        self.optional(name).map(parse).transpose()
    }

    pub fn has(&self, flag: Flag) -> bool {
        self.raw(flag).is_some()
    }

    fn raw(&self, flag: Flag) -> Option<&OsStr> {
        self.flags.iter().find(|given| given.0 == flag).map(|given| &*given.1)
    }

    pub fn path(&self, flag: Flag) -> Option<&Path> {
        self.raw(flag).map(Path::new)
    }

    /// Bytes that are not UTF-8 read as text that no flag accepts.
    pub fn text(&self, flag: Flag) -> Option<&str> {
        self.raw(flag).map(|value| value.to_str().unwrap_or("\u{fffd}"))
    }

    pub fn value<T: FromStr>(&self, flag: Flag) -> Result<Option<T>> {
        self.text(flag).map(|text| text.trim().parse().map_err(|_| self.invalid(flag))).transpose()
    }

    /// A number, which may have a decimal comma.
    pub fn within<T>(&self, flag: Flag, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: FromStr + PartialOrd + Display,
    {
        let parse = |text: &str| {
            let number = text.trim().replace(',', ".").parse().ok();
            let remedy = || format!("give a number from {} to {}", range.start(), range.end());
            number.filter(|n| range.contains(n)).ok_or_else(|| self.invalid(flag).remedy(remedy()))
        };
        self.text(flag).map(parse).transpose()
    }

    /// The error for a flag whose value cannot be used.
    pub fn invalid(&self, flag: Flag) -> Error {
        let (name, spec, value) = (flag.name(), flag.spec(), self.raw(flag).unwrap_or_default());
        Error::new(format!("-{name} cannot be `{}`", value.display()))
            .remedy(format!("-{name} {}: {}", spec.value, spec.help))
    }

    /// From `-nogpu`, `-i` and `-threads`. To Darknet, a negative `-i` is the CPU.
    pub fn device(&self) -> Result<Device> {
        let threads = self.within(Flag::Threads, 1..=MOST_THREADS)?;
        Ok(match self.value::<i32>(Flag::Gpu)? {
            _ if self.has(Flag::NoGpu) => Device::choose(None, threads),
            Some(index) => Device::choose(index.try_into().ok(), threads),
            None => *self.automatic_device.get_or_init(|| {
                let (device, warning) = Device::automatic(threads);
                warning.iter().for_each(warn);
                device
            }),
        })
    }

    pub fn json(&self) -> Option<Destination> {
        self.raw(Flag::Json).map(|file| match file.to_str() {
            Some("" | "-") => Destination::StandardOutput,
            _ => Destination::File(file.into()),
        })
    }

    /// Where a port's flag and `-bind` say to listen. Darknet's scripts turn a port off with -1.
    pub fn port(&self, flag: Flag) -> Result<Option<SocketAddr>> {
        let address = match self.text(Flag::Bind) {
            None | Some("localhost") => IpAddr::V4(Ipv4Addr::LOCALHOST),
            Some(text) => text.parse().map_err(|_| self.invalid(Flag::Bind))?,
        };
        let port = self.within(flag, -1..=i32::from(u16::MAX))?.filter(|&port| port > 0);
        Ok(port.map(|port| SocketAddr::new(address, port as u16)))
    }
}

/// An unset variable at or before OUT would move an input into the output's place.
fn check_gaps(gaps: &[usize], command: &Command) -> Result<()> {
    let Some(out) = command.slots().position(|(name, _)| name == "OUT") else { return Ok(()) };
    let mut places = (command.words_in_name()..).zip(command.slots()).take(out + 1);
    match places.find(|(place, _)| gaps.contains(place)) {
        Some((_, (name, _))) => Err(Error::new(format!("{name} is an empty word"))
            .remedy("if it is a variable, check that it is set")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEST: Command = Command {
        name: "detector test",
        operands: "DATA CFG [WEIGHTS] [IMAGE...]",
        summary: "",
        flags: &[
            Flag::Thresh,
            Flag::DontShow,
            Flag::Json,
            Flag::JsonPort,
            Flag::Bind,
            Flag::Gpu,
            Flag::Gpus,
        ],
        banner: false,
        run: |_| Ok(()),
    };

    fn parse(line: &str) -> Result<Arguments> {
        parse_for(&TEST, line)
    }

    fn parse_for(command: &Command, line: &str) -> Result<Arguments> {
        let words: Vec<OsString> = line.split(' ').map(OsString::from).collect();
        let words = Words::split(&words, Some(command));
        assert!(words.start_with(command.name), "{line}");
        Arguments::new(words, command)
    }

    fn operands(line: &str) -> String {
        let arguments = parse(line).unwrap();
        let of = |name| arguments.all(name).map(|path| path.to_str().unwrap()).collect::<String>();
        ["DATA", "CFG", "WEIGHTS", "IMAGE"].map(of).join("|")
    }

    #[test]
    fn flags_stand_anywhere_in_any_spelling() {
        for line in [
            "detector test a b -thresh 0.5 -dont_show -json x",
            "-i 0 detector -json x --dont-show -thresh .5 test a b",
            "detector test a --Threshold=0,5 b -verbose -json x -noshow -dontshow\r",
            "detector test a b \u{2013}thresh 0.5 \u{2014}dont_show -json x -hier 0.5",
        ] {
            let arguments = parse(line).unwrap();
            assert_eq!(arguments.within(Flag::Thresh, 0.0..=1.0), Ok(Some(0.5)), "{line}");
            assert_eq!(arguments.text(Flag::Json), Some("x"));
            assert!(arguments.has(Flag::DontShow) && arguments.warnings.is_empty(), "{line}");
            assert_eq!(operands(line), "a|b||");
        }
    }

    #[test]
    fn files_are_known_by_place_or_by_extension() {
        assert_eq!(operands("detector test a b c.conv.29 d e"), "a|b|c.conv.29|de");
        assert_eq!(operands("detector test c.weights b.cfg a.data d"), "a.data|b.cfg|c.weights|d");
        assert_eq!(
            operands("detector test a.names b.cfg c.weights -- -d"),
            "a.names|b.cfg|c.weights|-d"
        );
    }

    #[test]
    fn mistakes_are_named() {
        let error = |line| parse(line).unwrap_err().to_string();
        assert_eq!(
            error("detector test a b -tresh 1"),
            "unknown flag -tresh; did you mean -thresh?"
        );
        assert_eq!(error("detector test a b -thresh -dont_show"), "-thresh needs a value (T)");
        assert!(
            error("detector test b.cfg").starts_with("DATA is missing; usage: darknet detector")
        );
        for value in ["25", "high", "NaN"] {
            let arguments = parse(&format!("detector test a b -thresh {value}")).unwrap();
            let error = arguments.within(Flag::Thresh, 0.0..=1.0).unwrap_err().to_string();
            assert_eq!(error, format!("-thresh cannot be `{value}`; give a number from 0 to 1"));
        }
    }

    #[test]
    fn useless_and_repeated_flags_only_warn() {
        let arguments = parse("detector test a b -thresh 0.1 -patience 3 -thresh 0.2").unwrap();
        assert_eq!((arguments.text(Flag::Thresh), arguments.warnings.len()), (Some("0.1"), 2));
    }

    fn warnings(line: &str) -> String {
        parse(line).unwrap().warnings.iter().map(|warning| format!("{warning}\n")).collect()
    }

    #[test]
    fn empty_words_are_dropped_and_never_shift_a_value() {
        assert_eq!(operands(" detector test a  b c \r -- "), "a|b|c|");
        assert_eq!(warnings("detector test a b c "), "");
        let line = "detector test a b c -thresh  d";
        assert_eq!(operands(line), "a|b|c|d");
        assert!(!parse(line).unwrap().has(Flag::Thresh) && warnings(line).contains("is empty"));
    }

    #[test]
    fn an_empty_word_never_makes_an_input_the_output() {
        let average = |line| parse_for(&crate::cli::tools::AVERAGE, line);
        for line in ["average c  a b -overwrite", "average c --  a b"] {
            assert!(average(line).unwrap_err().to_string().starts_with("OUT is an empty word"));
        }
        assert_eq!(average(" average c o a  b ").unwrap().all("WEIGHTS").count(), 2);
    }

    #[test]
    fn a_number_after_a_switch_is_an_operand_only_if_a_count_is_due() {
        let line = "detector test a b c -dont_show 0 d";
        assert_eq!(operands(line), "a|b|c|d");
        assert!(warnings(line).starts_with("-dont_show takes no value, so `0` is ignored"));
        let speed = parse_for(&crate::cli::tools::SPEED, "speed a -nogpu 5").unwrap();
        assert_eq!(speed.count("N"), Ok(Some(5)));
    }

    #[test]
    fn unknown_flags_only_warn_unless_a_value_could_pass_for_an_operand() {
        for (line, ignored, files) in [
            ("detector test a b c d -save", "-save", "a|b|c|d"),
            ("detector test a b -save -thresh 1 c", "-save", "a|b|c|"),
            ("-quiet detector test a b", "-quiet", "a|b||"),
            ("detector test a b --mode=fast c", "--mode", "a|b|c|"),
            ("detector test a b c -conf 0.5 d", "-conf 0.5", "a|b|c|d"),
            ("detector test a b c d -save e.jpg", "-save e.jpg", "a|b|c|d"),
            ("detector test a b -dont_shwo", "-dont_shwo", "a|b||"),
            ("detector test a b -gpu", "-gpu", "a|b||"),
        ] {
            assert_eq!(operands(line), files);
            assert!(warnings(line).starts_with(&format!("unknown flag `{ignored}` is ignored")));
        }
        for line in ["detector test a b c -save d", "-save d detector test a b"] {
            let error = parse(line).unwrap_err().to_string();
            assert!(error.starts_with("unknown flag -save, of which `d` may be the value"));
        }
    }

    #[test]
    fn gpu_names_one_device_or_several() {
        let value = |value, flag| {
            let arguments = parse(&format!("detector test a b -gpu{value}")).unwrap();
            arguments.text(flag).map(str::to_owned).unwrap()
        };
        assert_eq!([value(" 1", Flag::Gpu), value("=-1", Flag::Gpu)], ["1", "-1"]);
        assert_eq!(value(" 0,1", Flag::Gpus), "0,1");
    }

    #[test]
    fn json_takes_a_file_unless_the_next_word_is_the_commands_own() {
        for (line, file) in [
            ("detector test a b -json", ""),
            ("detector test a b -json -dont_show", ""),
            ("-json detector test a b", ""),
            ("detector test -json a.data b", ""),
            ("detector test a -json Cargo.toml", ""),
            ("detector test -json out a b", "out"),
            ("detector test a b -json out.json", "out.json"),
        ] {
            assert_eq!(parse(line).unwrap().text(Flag::Json), Some(file), "{line}");
            assert!(operands(line).ends_with("||"), "{line}");
        }
    }

    #[test]
    fn ports_are_on_loopback_unless_bound_elsewhere() {
        let port = |flags| {
            let arguments = parse(&format!("detector test a b {flags}")).unwrap();
            arguments.port(Flag::JsonPort).unwrap().map(|address| address.to_string())
        };
        assert_eq!(port("-json_port 8070").as_deref(), Some("127.0.0.1:8070"));
        assert_eq!(port("-json_port 8070 -bind ::1").as_deref(), Some("[::1]:8070"));
        assert_eq!(port("-json_port -1"), None);
    }
}
