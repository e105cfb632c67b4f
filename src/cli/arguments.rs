//! The validated flags and operands (positional arguments) of one command.

use super::flags::{Flag, IfUnused, ValueType};
use super::words::{OPERAND_EXTENSIONS, SplitWords};
use super::{COMMANDS, Command, suggest};
use crate::commands::json_output::Destination;
use crate::download::{Downloader, local_name};
use crate::error::{Error, Result, Warning};
use crate::format::limits;
use crate::format::list::has_extension;
use crate::format::pytorch::is_pytorch;
use crate::geometry::Size;
use crate::import::{Overrides, is_checkpoint};
use crate::os;
use crate::report::warn;
use crate::session::Device;
use std::borrow::Cow;
use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// The remedy for an empty word, which usually comes from an unset shell variable.
const UNSET: &str = "if it is a variable, check that it is set";

#[derive(Debug, Default)]
pub struct Arguments {
    flags: Vec<(Flag, OsString)>,
    /// Each operand, with its name in `Command::operands`.
    operands: Vec<(&'static str, OsString)>,
    pub warnings: Vec<Warning>,
    /// Cached, so that the warning of `Device::automatic` is printed only once.
    automatic_device: OnceCell<Device>,
}

impl Arguments {
    /// Checks `words`, which start with the command's name, against the command's definition.
    pub fn new(mut words: SplitWords, command: &Command) -> Result<Self> {
        let mut arguments = Self::default();
        for (spelling, has_value) in &words.unknown_flags {
            arguments.warnings.push(check_unknown_flag(spelling, *has_value, command.flags)?);
        }
        check_empty_words(&words.empty_positions, command)?;
        for (flag, spelling, value) in words.flags {
            arguments.add_flag(command, flag, &spelling, value)?;
        }
        let operands = words.positional.split_off(command.words_in_name());
        operands.iter().try_for_each(|word| check_not_setting(word, command))?;
        arguments.assign_operands(command, operands)?;
        // If OUT is forgotten, a checkpoint that was meant as an input takes its place.
        let is_unwritable = |out: &&Path| {
            has_extension(out, &["pt", "pth"])
                || has_extension(out, &["safetensors"]) && command.name != "export"
        };
        if let Some(out) = arguments.optional("OUT").filter(is_unwritable) {
            let error = Error::new("a checkpoint cannot be written").in_file(out);
            return Err(error.remedy(command.usage()));
        }
        if let Some(out) = arguments.optional("OUT").filter(|out| os::is_console(out)) {
            let error = Error::new("the model would be mixed with what the command prints");
            return Err(error.in_file(out).remedy("name a file"));
        }
        Ok(arguments)
    }

    fn add_flag(
        &mut self,
        command: &Command,
        flag: Flag,
        spelling: &str,
        word: Option<OsString>,
    ) -> Result<()> {
        let value = parse_value(flag, spelling, word)?;
        if !command.takes_flag(flag) {
            let note = Error::new(format!("{spelling} has no effect on `{}`", command.name));
            match flag.unused_policy() {
                IfUnused::Accept => {}
                IfUnused::Warn => self.warnings.push(note),
                IfUnused::Refuse => {
                    return Err(note.remedy(refusal_remedy(flag, command)));
                }
            }
        } else if let Some(first) =
            self.raw(flag).filter(|&first| first != value && flag != Flag::Set)
        {
            let (first, second) = (first.display(), value.display());
            let error = Error::new(format!("{spelling} is given twice, as {first} and {second}"));
            return Err(error.remedy("leave out one"));
        } else {
            self.flags.push((flag, value));
        }
        Ok(())
    }

    fn assign_operands(&mut self, command: &Command, mut words: Vec<OsString>) -> Result<()> {
        if command.has_operand("DATA") {
            let known = OPERAND_EXTENSIONS.into_iter().filter(|known| command.has_operand(known.0));
            for (name, extension) in known {
                let matches =
                    |word: &OsString| Path::new(word).extension().is_some_and(|e| e == extension);
                self.operands
                    .extend(words.iter().position(matches).map(|at| (name, words.remove(at))));
            }
            // A checkpoint has no labels, so the word after it names them.
            let lacks_labels = command.reads_labels() && self.optional("DATA").is_none();
            if lacks_labels && words.len() > 1 && is_checkpoint(local_name(words[0].as_ref())) {
                words.swap(0, 1);
            }
        }
        let mut words = words.into_iter();
        let usage = command.usage();
        for (name, usage_form) in command.usage_words() {
            if self.optional(name).is_none() && !usage_form.contains("...") {
                let repeated = self.checkpoint_for(name, command, words.as_slice());
                self.operands.extend(repeated.map(|checkpoint| (name, checkpoint)));
            }
            if self.optional(name).is_none() {
                let count = if usage_form.contains("...") { usize::MAX } else { 1 };
                self.operands.extend(words.by_ref().take(count).map(|word| (name, word)));
            }
            if self.optional(name).is_none() && !usage_form.starts_with('[') {
                let name =
                    if self.optional("DATA").is_some_and(is_checkpoint) { "DATA" } else { name };
                return Err(Error::new(format!("{name} is missing")).remedy(usage));
            }
        }
        words.next().map_or(Ok(()), |word| {
            Err(Error::new(format!("`{}` is one word too many", word.display())).remedy(usage))
        })
    }

    /// A checkpoint in the place of CFG is also the weights, and one in the place of the names is
    /// also the cfg, unless the `rest` of the words name those.
    fn checkpoint_for(&self, name: &str, command: &Command, rest: &[OsString]) -> Option<OsString> {
        let (earlier, extension) = match name {
            "CFG" if !command.reads_labels() && self.optional("WEIGHTS").is_none() => {
                ("DATA", "cfg")
            }
            "WEIGHTS" => ("CFG", "weights"),
            _ => return None,
        };
        let checkpoint = self.optional(earlier).filter(|file| is_checkpoint(local_name(file)))?;
        let later_operands = command.usage_words().skip_while(|word| word.0 != name).count() - 1;
        let is_named = match rest.first().map(|next| local_name(next.as_ref())) {
            // OUT may be named as weights are, so only the number of words tells.
            _ if command.has_operand("OUT") => rest.len() > later_operands,
            next => {
                next.is_some_and(|next| has_extension(next, &[extension]) || is_checkpoint(next))
            }
        };
        (!is_named).then(|| checkpoint.into())
    }

    /// Downloads a CFG that is an address. The file takes its place in every operand.
    pub fn fetch_cfg(&mut self) -> Result<()> {
        let Some(named) = self.optional("CFG").map(Path::to_owned) else { return Ok(()) };
        let file = Downloader::VERBOSE.path(&named)?;
        for (_, word) in self.operands.iter_mut().filter(|(_, word)| *word == named) {
            *word = file.clone().into();
        }
        Ok(())
    }

    /// Returns a mandatory operand. `new` has checked that it is present.
    pub fn required(&self, name: &str) -> &Path {
        self.optional(name).expect("required operands are checked when they are named")
    }

    pub fn optional(&self, name: &str) -> Option<&Path> {
        self.all(name).next()
    }

    /// Yields every value of a repeatable operand, such as `IMAGE...`.
    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Path> {
        self.operands.iter().filter(move |given| given.0 == name).map(|given| Path::new(&given.1))
    }

    /// The file of each WEIGHTS, or of `-weights`. An address or a published model is downloaded.
    pub fn weights(&self) -> Result<Vec<PathBuf>> {
        let named = self.all("WEIGHTS").chain(self.path(Flag::Weights));
        named.map(|named| Downloader::VERBOSE.weights(named)).collect()
    }

    /// Parses an operand as a whole number.
    pub fn count(&self, name: &str) -> Result<Option<usize>> {
        let parse = |word: &Path| {
            let count = word.to_str().and_then(|text| text.parse().ok());
            count.ok_or_else(|| {
                Error::new(format!("{name} must be a whole number, not `{}`", word.display()))
            })
        };
        self.optional(name).map(parse).transpose()
    }

    /// Whether the flag is given. A switch that is turned off (`-map 0`) counts as absent.
    pub fn has(&self, flag: Flag) -> bool {
        self.raw(flag).is_some_and(|value| flag.spec().value != ValueType::Switch || value == "1")
    }

    fn raw(&self, flag: Flag) -> Option<&OsStr> {
        self.flags.iter().find(|given| given.0 == flag).map(|given| &*given.1)
    }

    pub fn path(&self, flag: Flag) -> Option<&Path> {
        self.raw(flag).map(Path::new)
    }

    /// Returns the flag's value. A value that is not UTF-8 becomes U+FFFD, which no flag accepts.
    pub fn text(&self, flag: Flag) -> Option<&str> {
        self.raw(flag).map(|value| value.to_str().unwrap_or("\u{fffd}"))
    }

    /// Every value of a flag that may be repeated.
    pub fn texts(&self, flag: Flag) -> impl Iterator<Item = Cow<'_, str>> {
        self.flags
            .iter()
            .filter(move |given| given.0 == flag)
            .map(|given| given.1.to_string_lossy())
    }

    pub fn value<T: FromStr>(&self, flag: Flag) -> Result<Option<T>> {
        self.text(flag).map(|text| text.trim().parse().map_err(|_| self.invalid(flag))).transpose()
    }

    /// Parses `416` or `640x480`.
    pub fn size(&self, flag: Flag) -> Result<Option<Size>> {
        let side = |text: &str| {
            let side = text.trim().parse().ok().filter(|side| (1..=limits::SIDE).contains(side));
            side.ok_or_else(|| self.invalid(flag))
        };
        let parse = |text: &str| {
            let (width, height) = text.split_once(['x', 'X', '×']).unwrap_or((text, text));
            Ok(Size::new(side(width)?, side(height)?))
        };
        self.text(flag).map(parse).transpose()
    }

    /// Builds the error for a flag whose value cannot be used.
    pub fn invalid(&self, flag: Flag) -> Error {
        let (name, spec, value) = (flag.name(), flag.spec(), self.raw(flag).unwrap_or_default());
        Error::new(format!("-{name} cannot be `{}`", value.display())).remedy(format!(
            "-{name} {}: {}",
            spec.value.placeholder(),
            spec.help
        ))
    }

    /// What `-size`, `-epochs` and `-batch` set in the cfg of a checkpoint that stands for CFG.
    pub fn overrides(&self) -> Result<Overrides> {
        let recipe = [(Flag::Epochs, "epochs="), (Flag::Batch, "batch= and subdivisions=")];
        for (flag, keys) in recipe {
            self.needs_cfg_like(is_pytorch, flag, keys)?;
        }
        let (epochs, mini_batch) = (self.value(Flag::Epochs)?, self.value(Flag::Batch)?);
        Ok(Overrides { size: self.checkpoint_size()?, epochs, mini_batch })
    }

    pub fn checkpoint_size(&self) -> Result<Option<Size>> {
        self.needs_cfg_like(is_checkpoint, Flag::Size, "width= and height=")?;
        self.size(Flag::Size)
    }

    /// In any other cfg, only `-set` replaces `keys`.
    fn needs_cfg_like(&self, suits: fn(&Path) -> bool, flag: Flag, keys: &str) -> Result<()> {
        let cfg = self.optional("CFG");
        if !self.has(flag) || cfg.is_some_and(suits) {
            return Ok(());
        }
        let place = if cfg.is_some_and(is_checkpoint) { "with -set" } else { "in the cfg" };
        let kinds = if flag == Flag::Size { "a .pt or .safetensors" } else { "a .pt" };
        let error = Error::new(format!("-{} is for {kinds} in the place of the cfg", flag.name()));
        Err(error.remedy(format!("leave it out, and set {keys} {place}")))
    }

    /// The device that `-nogpu`, `-i` and `-threads` select. As in Darknet, `-i -1` is the CPU.
    pub fn device(&self) -> Result<Device> {
        let threads = self.value(Flag::Threads)?;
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
            _ => Destination::File { path: file.into(), overwrite: self.has(Flag::Overwrite) },
        })
    }

    /// Returns the `-bind` address with the port that `flag` gives. As in Darknet, port -1 is off.
    pub fn listen_address(&self, flag: Flag) -> Result<Option<SocketAddr>> {
        let address = match self.text(Flag::Bind) {
            None | Some("localhost") => IpAddr::V4(Ipv4Addr::LOCALHOST),
            Some(text) => text.parse().map_err(|_| self.invalid(Flag::Bind))?,
        };
        let port = self.value::<i32>(flag)?.filter(|&port| port > 0);
        Ok(port.map(|port| SocketAddr::new(address, port as u16)))
    }
}

/// An unknown flag is only a warning if it has no value and resembles no `known` flag, since
/// scripts written for Darknet often pass such flags. Otherwise it is an error.
pub fn check_unknown_flag(spelling: &str, has_value: bool, known: &[Flag]) -> Result<Warning> {
    const HELP: &str = "--help lists the flags";
    let error = Error::new(format!("unknown flag {spelling}"));
    match suggest::nearest_flag(spelling, known) {
        Some(meant) => Err(error.remedy(format!("did you mean -{}?", meant.name()))),
        None if has_value => Err(error.remedy(HELP)),
        None => Ok(Warning::new(format!("unknown flag `{spelling}` is ignored")).remedy(HELP)),
    }
}

/// Refuses a word such as `epochs=3`, which is how Ultralytics writes a flag.
fn check_not_setting(word: &OsStr, command: &Command) -> Result<()> {
    let Some((key, value)) = word.to_str().and_then(|word| word.split_once('=')) else {
        return Ok(());
    };
    match suggest::flag_named(key, command.flags).filter(|_| !Path::new(word).exists()) {
        Some(flag) => Err(Error::new(format!("there is no file `{key}={value}`"))
            .remedy(format!("did you mean `-{} {value}`?", flag.name()))),
        None => Ok(()),
    }
}

fn parse_value(flag: Flag, spelling: &str, word: Option<OsString>) -> Result<OsString> {
    let value = flag.spec().value;
    match (value, word) {
        (ValueType::Switch, None) => Ok("1".into()),
        (ValueType::OptionalFile, word) => Ok(word.unwrap_or_default()),
        // `valid -out ""` is common in Darknet scripts: it asks for file names without a prefix.
        (_, Some(word)) if !word.is_empty() || flag == Flag::Out => {
            let invalid = Error::new(format!("{spelling} cannot be `{}`", word.display()));
            value.parse(&word).map_err(|remedy| invalid.remedy(remedy))
        }
        (_, Some(_)) => Err(Error::new(format!("the value of {spelling} is empty")).remedy(UNSET)),
        (_, None) => Err(Error::new(format!("{spelling} needs a value ({})", value.placeholder()))),
    }
}

fn refusal_remedy(flag: Flag, command: &Command) -> String {
    use Flag::*;
    const OUTPUTS: [Flag; 6] = [Out, OutDir, OutFilename, Json, JsonFileOutput, Report];
    let output_flags = OUTPUTS.into_iter().filter(|&output| command.takes_flag(output));
    let output_flags: Vec<_> = output_flags.map(Flag::name).collect();
    if OUTPUTS.contains(&flag) && !output_flags.is_empty() {
        return format!("use -{}", output_flags.join(" or -"));
    }
    if matches!(flag, LetterBox | Width | Height | Epochs | MaxBatches | Subdivisions) {
        return format!("leave it out, and set {}= in the cfg", flag.name());
    }
    let commands = COMMANDS.iter().filter(|command| command.takes_flag(flag));
    let names: Vec<_> = commands.map(|command| format!("`{}`", command.name)).collect();
    format!("leave it out: it is for {}", names.join(", "))
}

/// Refuses an empty word (an unset shell variable) at or before OUT. Dropping the word would shift
/// an input file into the position of the output.
fn check_empty_words(empty_positions: &[usize], command: &Command) -> Result<()> {
    let Some(out) = command.usage_words().position(|(name, _)| name == "OUT") else {
        return Ok(());
    };
    let mut indexed = (command.words_in_name()..).zip(command.usage_words()).take(out + 1);
    match indexed.find(|(index, _)| empty_positions.contains(index)) {
        Some((_, (name, _))) => Err(Error::new(format!("{name} is an empty word")).remedy(UNSET)),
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
        prints_banner: false,
        run: |_| Ok(()),
    };

    fn parse(line: &str) -> Result<Arguments> {
        parse_for(&TEST, line)
    }

    fn parse_for(command: &Command, line: &str) -> Result<Arguments> {
        let words: Vec<OsString> = line.split(' ').map(OsString::from).collect();
        let words = SplitWords::split(&words);
        assert!(words.starts_with(command.name), "{line}");
        Arguments::new(words, command)
    }

    fn operands(line: &str) -> String {
        let arguments = parse(line).unwrap();
        let join =
            |name| arguments.all(name).map(|path| path.to_str().unwrap()).collect::<String>();
        ["DATA", "CFG", "WEIGHTS", "IMAGE"].map(join).join("|")
    }

    #[test]
    fn flags_are_accepted_in_any_position_and_spelling() {
        for line in [
            "detector test a b -thresh 0.5 -dont_show -json x",
            "-i 0 detector --dont-show -thresh .5 test -json x a b",
            "detector test a --Threshold=0,5 b -verbose -json x -noshow -dontshow\r",
            "detector test a b \u{2013}thresh 0.5 \u{2014}dont_show -json x -hier 0.5",
        ] {
            let arguments = parse(line).unwrap();
            assert_eq!(arguments.value(Flag::Thresh), Ok(Some(0.5)), "{line}");
            assert_eq!(arguments.text(Flag::Json), Some("x"));
            assert!(arguments.has(Flag::DontShow) && arguments.warnings.is_empty(), "{line}");
            assert_eq!(operands(line), "a|b||");
        }
    }

    #[test]
    fn operands_are_assigned_by_position_or_extension() {
        assert_eq!(operands("detector test a b c.conv.29 d e"), "a|b|c.conv.29|de");
        assert_eq!(operands("detector test c.weights b.cfg a.data d"), "a.data|b.cfg|c.weights|d");
        assert_eq!(
            operands("detector test a.names b.cfg c.weights -- -d"),
            "a.names|b.cfg|c.weights|-d"
        );
    }

    #[test]
    fn a_checkpoint_may_come_before_the_labels() {
        for line in ["detector map best.pt data.yaml", "detector map data.yaml best.pt"] {
            let arguments = parse_for(&crate::cli::detector::MAP, line).unwrap();
            let named = ["DATA", "CFG", "WEIGHTS"].map(|name| arguments.required(name));
            assert_eq!(named, ["data.yaml", "best.pt", "best.pt"].map(Path::new));
        }
    }

    #[test]
    fn errors_name_the_wrong_argument() {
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
            let error =
                parse(&format!("detector test a b -thresh {value}")).unwrap_err().to_string();
            assert_eq!(error, format!("-thresh cannot be `{value}`; give a number from 0 to 1"));
        }
    }

    #[test]
    fn bad_arguments_that_could_change_the_result_are_errors() {
        for (flags, error) in [
            ("-thresh 0.1 -thresh 0.2", "-thresh is given twice, as 0.1 and 0.2; leave out one"),
            ("-dont_show -dont_show 0", "-dont_show is given twice, as 1 and 0"),
            ("-dont_show=2", "-dont_show cannot be `2`"),
            ("-patience 3", "-patience has no effect on `detector test`; leave it out: it is for"),
            ("-width 608", "-width has no effect on `detector test`; leave it out, and set width="),
            ("-thresh  d", "the value of -thresh is empty"),
            ("-conf 0.5", "unknown flag -conf; did you mean -thresh?"),
            ("--conf-thres=0.5", "unknown flag --conf-thres; did you mean -thresh?"),
            ("-dont_shwo", "unknown flag -dont_shwo; did you mean -dont_show?"),
            ("-save d", "unknown flag -save; --help"),
            ("--mode=fast", "unknown flag --mode; --help"),
            ("-level -1", "unknown flag -level; --help"),
            ("-i1", "unknown flag -i1; --help"),
        ] {
            let found = parse(&format!("detector test a b {flags}")).unwrap_err().to_string();
            assert!(found.starts_with(error), "{flags}: {found}");
        }
        let surplus = parse_for(&crate::cli::detector::MAP, "detector map a b c d").unwrap_err();
        assert!(surplus.to_string().starts_with("`d` is one word too many; usage"));
    }

    fn warnings(line: &str) -> String {
        parse(line).unwrap().warnings.iter().map(|warning| format!("{warning}\n")).collect()
    }

    #[test]
    fn empty_words_are_dropped() {
        assert_eq!(operands(" detector test a  b c \r -- "), "a|b|c|");
        assert_eq!(warnings("detector test a b c "), "");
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
    fn a_switch_can_be_turned_off() {
        for (value, is_on) in [
            ("", true),
            (" 1", true),
            (" 0", false),
            ("=0", false),
            (" False", false),
            (" no", false),
        ] {
            let line = format!("detector test a b c -dont_show{value} d");
            assert_eq!(
                (parse(&line).unwrap().has(Flag::DontShow), operands(&line)),
                (is_on, "a|b|c|d".into())
            );
        }
        let speed = parse_for(&crate::cli::tools::SPEED, "speed a -nogpu 5").unwrap();
        assert_eq!(speed.count("N"), Ok(Some(5)));
    }

    #[test]
    fn harmless_unknown_or_unused_flags_only_warn() {
        for (line, warning) in [
            ("detector test a b c -save", "unknown flag `-save` is ignored"),
            ("detector test a b -save -thresh 1 c", "unknown flag `-save` is ignored"),
            ("-quiet detector test a b c", "unknown flag `-quiet` is ignored"),
            ("detector test a b c -map -gpu", "-map has no effect on `detector test`"),
        ] {
            assert_eq!(operands(line), "a|b|c|");
            assert!(warnings(line).starts_with(warning) && warnings(line).lines().count() == 1);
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
    fn json_takes_the_next_word_unless_it_is_a_flag_command_or_operand() {
        for (line, file) in [
            ("detector test a b -json", ""),
            ("detector test a b -json -dont_show", ""),
            ("-json detector test a b", ""),
            ("detector test -json a.data b", ""),
            ("detector test a -json b.cfg", ""),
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
            arguments.listen_address(Flag::JsonPort).unwrap().map(|address| address.to_string())
        };
        assert_eq!(port("-json_port 8070").as_deref(), Some("127.0.0.1:8070"));
        assert_eq!(port("-json_port 8070 -bind ::1").as_deref(), Some("[::1]:8070"));
        assert_eq!(port("-json_port -1"), None);
    }
}
