//! The options that bound the hub's memory and override how frames are read.

use anyhow::{Context, Result, bail, ensure};
use h5shim_feed::filter::Pattern;
use h5shim_feed::record::Place;
use regex_lite::Regex;
use std::fs;
use std::str::FromStr;
use std::sync::OnceLock;
use std::time::Duration;

/// How the hub works and reads frames.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Frames")]
pub struct EngineOptions {
    /// The size of the pool, and of the largest frame that is kept whole [default: an eighth of the memory, at most 4GiB]
    #[arg(long, value_name = "BYTES", value_parser = parse_memory)]
    pub memory: Option<u64>,
    /// How long the job waits for a hub or sink that makes no progress [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = parse_duration)]
    pub patience: Option<Duration>,
    /// The dataset's axis that counts steps: 0 is the first, -1 the last; or `none`
    #[arg(long, value_name = "[GLOB=]AXIS", allow_hyphen_values = true)]
    pub step_axis: Vec<Scoped<StepAxis>>,
    /// A regular expression whose group is the step counter in FILE:PATH, such as 'run(\d+)'; or `none`
    #[arg(long, value_name = "REGEX")]
    pub step_pattern: Vec<StepPattern>,
    /// The names of a frame's axes, slowest first, such as z,y,x
    #[arg(long, value_name = "[GLOB=]NAMES")]
    pub axes: Vec<Scoped<List<String>>>,
    /// The distance between cells: one number, or one per axis
    #[arg(long, value_name = "[GLOB=]NUMBERS", allow_hyphen_values = true)]
    pub spacing: Vec<Scoped<List<Spacing>>>,
}

impl EngineOptions {
    pub fn memory(&self) -> u64 {
        static DEFAULT: OnceLock<u64> = OnceLock::new();
        self.memory.unwrap_or_else(|| *DEFAULT.get_or_init(|| (memory_limit() / 8).clamp(16 << 20, 4 << 30)))
    }

    pub fn patience(&self) -> Duration {
        self.patience.unwrap_or(Duration::from_secs(30))
    }

    /// Whether anything is set.
    pub fn is_set(&self) -> bool {
        let lists = self.step_axis.len() + self.step_pattern.len() + self.axes.len() + self.spacing.len();
        self.memory.is_some() || self.patience.is_some() || lists > 0
    }
}

/// The machine's memory, or less where a control group such as Slurm's says so.
fn memory_limit() -> u64 {
    // SAFETY: the calls have no preconditions.
    let machine = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = groups.lines().filter_map(|line| line.splitn(3, ':').nth(2)).flat_map(|group| {
        std::path::Path::new(group).ancestors().map(std::path::Path::display).flat_map(|group| {
            [format!("/sys/fs/cgroup{group}/memory.max"), format!("/sys/fs/cgroup/memory{group}/memory.limit_in_bytes")]
        })
    });
    limits.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).fold(machine, u64::min)
}

/// `256M` is 256 MiB, as in Slurm; `256MB` is 256 million bytes.
pub fn parse_memory(text: &str) -> Result<u64> {
    let text = text.trim();
    let spelled = if text.to_lowercase().ends_with(['k', 'm', 'g', 't']) { format!("{text}iB") } else { text.into() };
    let bytes = spelled.parse::<bytesize::ByteSize>().ok().context("expected a size such as 256M or 2GiB")?.0;
    ensure!((1 << 20..=1 << 40).contains(&bytes), "it must be between 1MiB and 1TiB");
    Ok(bytes)
}

/// Seconds, or a time with units such as `10m`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(text.trim()).ok());
    let is_sensible = |duration: &Duration| !duration.is_zero() && duration.as_secs() < 1 << 32;
    duration.filter(is_sensible).context("expected a time such as 30, 90s, 10m or 2h")
}

/// A value that applies to the fields that match a glob, or to all.
#[derive(Clone, Debug)]
pub struct Scoped<T> {
    pattern: Option<Pattern>,
    value: T,
}

impl<T: FromStr<Err: Into<anyhow::Error>>> FromStr for Scoped<T> {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Scoped<T>> {
        let (glob, value) = text.rsplit_once('=').map_or((None, text), |(glob, value)| (Some(glob), value));
        let pattern = glob.map(str::parse).transpose().map_err(anyhow::Error::msg)?;
        Ok(Scoped { pattern, value: value.trim().parse().map_err(Into::into)? })
    }
}

/// Whether a pattern matches a field's name or its dataset.
pub fn names_field(pattern: &Pattern, name: &str, place: &Place) -> bool {
    pattern.matches(&place.file, &place.path) || pattern.matches(&place.file, name)
}

/// The values that apply to a field, the last given first.
pub fn applying<'a, T>(all: &'a [Scoped<T>], name: &'a str, place: &'a Place) -> impl Iterator<Item = &'a T> {
    let applies =
        move |scoped: &&Scoped<T>| scoped.pattern.as_ref().is_none_or(|pattern| names_field(pattern, name, place));
    all.iter().rev().filter(applies).map(|scoped| &scoped.value)
}

/// Values apart by commas.
#[derive(Clone, Debug)]
pub struct List<T>(pub Vec<T>);

impl<T: FromStr<Err: Into<anyhow::Error>>> FromStr for List<T> {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<List<T>> {
        ensure!(text.split(',').all(|item| !item.trim().is_empty()), "the list has an empty item");
        text.split(',').map(|item| item.trim().parse().map_err(Into::into)).collect::<Result<_>>().map(List)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Spacing(pub f64);

impl FromStr for Spacing {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Spacing> {
        text.parse().ok().filter(|x: &f64| x.is_normal()).map(Spacing).context("a spacing is a number other than 0")
    }
}

/// `None` for no step axis.
#[derive(Clone, Copy, Debug)]
pub struct StepAxis(pub Option<i8>);

impl FromStr for StepAxis {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<StepAxis> {
        Ok(StepAxis(match (text, text.parse()) {
            ("none", _) => None,
            ("first", _) => Some(0),
            ("last", _) => Some(-1),
            (_, Ok(axis @ -32..32)) => Some(axis),
            _ => bail!("expected an axis such as 0 or -1, or none"),
        }))
    }
}

/// `None` for no step counters in names.
#[derive(Clone, Debug)]
pub struct StepPattern(pub Option<Regex>);

impl FromStr for StepPattern {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<StepPattern> {
        let regex = (text != "none").then(|| Regex::new(text)).transpose()?;
        ensure!(
            regex.as_ref().is_none_or(|regex| regex.captures_len() > 1),
            r"put the counter in a group, as in 'run(\d+)'"
        );
        Ok(StepPattern(regex))
    }
}
