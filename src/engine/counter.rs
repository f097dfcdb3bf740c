//! Finds the numbers in a file's and a dataset's name that may count steps.

use super::options::StepPattern;
use h5shim_feed::record::{Place, Process};
use std::ops::Range;

/// A number after one of these counts steps.
const STEP_WORDS: [&str; 17] = [
    "t",
    "ts",
    "it",
    "plt",
    "chk",
    "cyc",
    "step",
    "cycle",
    "iter",
    "iteration",
    "time",
    "snap",
    "snapshot",
    "frame",
    "dump",
    "checkpoint",
    "tick",
];
/// A number after one of these may count steps, but folders are called so too.
const OUTPUT_WORDS: [&str; 2] = ["out", "output"];
/// A number after one of these never counts steps.
const PART_WORDS: [&str; 21] = [
    "level",
    "lev",
    "lvl",
    "grid",
    "block",
    "blk",
    "patch",
    "rank",
    "cpu",
    "gpu",
    "pe",
    "proc",
    "process",
    "processor",
    "domain",
    "node",
    "task",
    "thread",
    "tile",
    "type",
    "species",
];
/// Stands for the counter in a key. No name holds it.
const MASK: &str = "\0";
/// Only so many numbers of a name are looked at, from its end.
const MOST_NUMBERS: usize = 8;

/// How much a number looks like a step counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Hint {
    Never,
    None,
    /// It is zero-padded, or a whole name.
    Form,
    Output,
    Step,
}

#[derive(Clone, Debug)]
struct Number {
    at: Range<usize>,
    hint: Hint,
}

/// `FILE:PATH` and the numbers in it.
#[derive(Clone, Debug)]
pub struct Name {
    text: String,
    /// Where the file's last component starts, and where the path does.
    stem: usize,
    path: usize,
    numbers: Vec<Number>,
    /// The user's pattern chose the counter.
    is_forced: bool,
    /// The writer's rank.
    rank: Option<u32>,
}

/// One reading of a name: the places that hold the counter. It may stand in several, as in `out_0002.h5:/data/2`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counter {
    at: Vec<Range<usize>>,
    /// A word says that it counts steps.
    pub is_named: bool,
    /// A field that starts with this name may go on by it.
    pub is_candidate: bool,
}

fn is_word(word: &str, list: &[&str]) -> bool {
    // `T500` is a temperature, and `timeStep` ends in a word of its own.
    let hump = word.rfind(|c: char| c.is_ascii_uppercase()).map_or(word, |at| &word[at..]);
    let lower = word.to_ascii_lowercase();
    let matches = |known: &&str| match known.len() {
        1 => word == *known,
        2 | 3 => lower == *known || hump.eq_ignore_ascii_case(known),
        _ => lower.ends_with(known),
    };
    list.iter().any(matches)
}

/// The number that a counter's text stands for. `0_1` is 0.1.
pub fn value(text: &str) -> Option<f64> {
    text.replace('_', ".").parse().ok().filter(|x: &f64| x.is_finite())
}

/// A counter's text without its padding, so that `0002` and `2` are equal.
fn unpadded(text: &str) -> &str {
    text.trim_start_matches('0')
}

impl Name {
    /// Numbers in the folder where the job started are no counters; nor are those far up another path.
    pub fn new(place: &Place, writer: &Process, patterns: &[StepPattern]) -> Name {
        let folder = writer.folder.as_str();
        let text = format!("{}:{}", place.file, place.path);
        let slashes = || place.file.rmatch_indices('/').map(|(at, _)| at + 1);
        let is_inside = folder.len() > 1 && place.file.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'));
        let from = if is_inside { folder.len() + 1 } else { slashes().nth(1).unwrap_or(0) };
        let mut name = Name {
            text,
            stem: slashes().next().unwrap_or(0),
            path: place.file.len() + 1,
            numbers: Vec::new(),
            is_forced: false,
            rank: writer.rank,
        };
        for pattern in patterns.iter().rev() {
            let Some(regex) = &pattern.0 else { return name };
            let groups = regex
                .captures_iter(&name.text[from..])
                .flat_map(|found| found.iter().skip(1).flatten().collect::<Vec<_>>());
            for group in groups.filter(|group| !group.is_empty()) {
                if name.numbers.last().is_none_or(|last| last.at.end <= from + group.start()) {
                    name.numbers.push(Number { at: from + group.start()..from + group.end(), hint: Hint::Step });
                }
            }
            if !name.numbers.is_empty() {
                return Name { is_forced: true, ..name };
            }
        }
        let extension = place.file[name.stem..].rfind('.').map(|dot| name.stem + dot);
        let extension = extension.filter(|&dot| place.file[dot + 1..].starts_with(|c: char| c.is_ascii_alphabetic()));
        name.scan(from..extension.unwrap_or(place.file.len()));
        name.scan(name.path..name.text.len());
        name
    }

    fn scan(&mut self, range: Range<usize>) {
        let part = &self.text[range.clone()];
        let digits = |from: usize| from + part[from..].bytes().take_while(u8::is_ascii_digit).count();
        let mut done = 0;
        while let Some(start) = part[done..].find(|c: char| c.is_ascii_digit()).map(|at| done + at) {
            let component = part[..start].rfind('/').map_or(0, |at| at + 1)
                ..part[start..].find('/').map_or(part.len(), |at| start + at);
            let is_whole = value(&part[component.clone()]).is_some();
            let mut at = if is_whole { component } else { start..digits(start) };
            if !is_whole && part[at.end..].starts_with('.') && digits(at.end + 1) > at.end + 1 {
                at.end = digits(at.end + 1);
            }
            let before = part[done..at.start].trim_end_matches(['_', '-', '.', '#', '=', ' ', '/']);
            let word = &before[before.trim_end_matches(|c: char| c.is_ascii_alphabetic()).len()..];
            let stands_alone = !part[at.end..].starts_with(|c: char| c.is_ascii_alphabetic());
            let is_padded = part[start..].starts_with('0') && digits(start) > start + 1;
            let hint = match () {
                _ if is_word(word, &PART_WORDS) => Hint::Never,
                _ if stands_alone && is_word(word, &STEP_WORDS) => Hint::Step,
                _ if stands_alone && is_word(word, &OUTPUT_WORDS) => Hint::Output,
                _ if is_whole || is_padded => Hint::Form,
                _ => Hint::None,
            };
            done = at.end;
            self.numbers.push(Number { at: range.start + at.start..range.start + at.end, hint });
        }
    }

    /// Whether `outer` is so likely the counter that `inner`, which may change first, is taken to number parts.
    fn outranks(&self, outer: &Number, inner: &Number) -> bool {
        let may_be_rank = self.rank.is_some_and(|rank| self.text[outer.at.clone()].parse() == Ok(rank));
        match outer.hint {
            Hint::Step if outer.at.start < self.stem => inner.hint < Hint::Output,
            Hint::Step => true,
            Hint::Output => !may_be_rank && outer.at.start >= self.stem && inner.hint < Hint::Step,
            Hint::Form => outer.at.start >= self.path && inner.hint < Hint::Output,
            _ => false,
        }
    }

    /// Every way to read the name, the likeliest first.
    pub fn counters(&self) -> Vec<Counter> {
        if self.is_forced {
            return vec![Counter {
                at: self.numbers.iter().map(|number| number.at.clone()).collect(),
                is_named: true,
                is_candidate: true,
            }];
        }
        let numbers: Vec<&Number> = self.numbers.iter().filter(|number| number.hint != Hint::Never).collect();
        let numbers = &numbers[numbers.len().saturating_sub(MOST_NUMBERS)..];
        let text = |number: &Number| unpadded(&self.text[number.at.clone()]);
        let mut counters = Vec::new();
        for (n, first) in numbers.iter().enumerate() {
            let equal: Vec<&Number> =
                numbers[n + 1..].iter().copied().filter(|other| text(other) == text(first)).collect();
            for subset in 0..1u32 << equal.len() {
                let chosen = || {
                    [*first]
                        .into_iter()
                        .chain(equal.iter().enumerate().filter(move |(bit, _)| subset >> bit & 1 == 1).map(|(_, n)| *n))
                };
                let best = chosen().max_by_key(|number| number.hint).unwrap_or(first);
                let is_candidate =
                    best.hint >= Hint::Form && !numbers[..n].iter().any(|outer| self.outranks(outer, best));
                let at: Vec<_> = chosen().map(|number| number.at.clone()).collect();
                let plain = chosen().filter(|number| number.hint == Hint::None).count();
                counters.push((
                    (is_candidate, best.hint, usize::MAX - plain, at.len(), n),
                    Counter { at, is_named: best.hint >= Hint::Output, is_candidate },
                ));
            }
        }
        counters.sort_by_key(|(likelihood, _)| std::cmp::Reverse(*likelihood));
        counters.into_iter().map(|(_, counter)| counter).collect()
    }

    /// The name with the counter left out. All steps of a field have the same.
    pub fn key(&self, counter: Option<&Counter>) -> String {
        let mut key = self.text.clone();
        counter.iter().flat_map(|counter| counter.at.iter().rev()).for_each(|at| key.replace_range(at.clone(), MASK));
        key
    }

    /// The counter as the program wrote it.
    pub fn label(&self, counter: &Counter) -> &str {
        &self.text[counter.at[0].clone()]
    }

    /// The name from the file's last component on, or from the counter's, with `*` for the counter.
    pub fn pattern(&self, counter: &Counter) -> String {
        let from = self.text[..counter.at[0].start.min(self.stem)].rfind('/').map_or(0, |at| at + 1);
        self.key(Some(counter))[from..].replace(MASK, "*")
    }

    /// Whether an object above the dataset, whose path has `len` bytes, is another one at each step.
    pub fn varies_within(&self, counter: &Counter, len: usize) -> bool {
        counter.at[0].start < self.path + len
    }

    /// What users might call the field, the shortest first.
    pub fn proposals(&self, counter: Option<&Counter>, member: &str) -> Vec<String> {
        let key = self.key(counter);
        let shortened = counter
            .iter()
            .flat_map(|counter| &counter.at)
            .filter(|at| at.start < self.path)
            .map(|at| at.len() - MASK.len());
        let colon = (self.path - 1).saturating_sub(shortened.sum());
        let (file, path) = key.split_at_checked(colon).unwrap_or(("", &key));
        let (folders, path) = (components(file), components(path.trim_start_matches(':')));
        let stem = folders.last().map_or("data", |name| name.rsplit_once('.').map_or(name.as_str(), |(stem, _)| stem));

        // `x` says little without the `E` above it, and so does `u` without its `level_1`.
        let is_vague = |name: &String| ["x", "y", "z", "r", "t"].contains(&name.as_str()) || value(name).is_some();
        let is_part = |name: &String| {
            name.ends_with(|c: char| c.is_ascii_digit())
                && is_word(name.trim_end_matches(|c: char| !c.is_ascii_alphabetic()), &PART_WORDS)
        };
        let least = 1 + usize::from(path.last().is_some_and(is_vague) || path.iter().rev().nth(1).is_some_and(is_part));
        let tail = |parts: &[String], len: usize| parts[parts.len() - len..].join("/");
        let mut names: Vec<String> = (least.min(path.len()).max(1)..=path.len()).map(|len| tail(&path, len)).collect();
        let own = names.first().map_or(String::new(), |shortest| format!(":{shortest}"));
        names.push(format!("{stem}{own}"));
        names.extend(
            (2..=folders.len().min(3))
                .map(|len| format!("{}/{stem}{own}", tail(&folders[..folders.len() - 1], len - 1))),
        );
        names.into_iter().map(|name| name + member).collect()
    }
}

/// The components of a key's file or path, without the counter and the word and separators that go with it.
fn components(text: &str) -> Vec<String> {
    let is_separator = |c: char| "_-.#= ".contains(c);
    let without_counter = |component: &str| {
        let Some((before, after)) = component.split_once(MASK) else { return component.into() };
        let before = before.trim_end_matches(is_separator);
        let start = before.rfind(is_separator).map_or(0, |at| at + 1);
        let is_step_word =
            STEP_WORDS.iter().any(|word| word.eq_ignore_ascii_case(&before[start..])) && !after.starts_with('.');
        let before = if is_step_word { before[..start].trim_end_matches(is_separator) } else { before };
        format!("{before}{}", after.replace(MASK, "")).trim_start_matches(is_separator).to_string()
    };
    text.split('/').map(without_counter).filter(|component| !component.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> Name {
        let (file, path) = text.split_once(':').unwrap();
        let writer = Process { folder: "/home/job_01".into(), ..Process::default() };
        Name::new(&Place { file: format!("/home/job_01/{file}").into(), path: path.into() }, &writer, &[])
    }

    fn goes_on(first: &str, next: &str) -> bool {
        let (first, next) = (name(first), name(next));
        let keys: Vec<String> = first
            .counters()
            .iter()
            .filter(|counter| counter.is_candidate)
            .map(|counter| first.key(Some(counter)))
            .collect();
        next.counters().iter().any(|counter| keys.contains(&next.key(Some(counter))))
    }

    #[test]
    fn counters_join_steps() {
        for (first, next) in [
            ("s-hx-000001.00.h5:/hx", "s-hx-000002.50.h5:/hx"),
            ("a.h5:/Function/u/0", "a.h5:/Function/u/0_1"),
            ("openpmd_000000.h5:/data/0/E/x", "openpmd_000002.h5:/data/2/E/x"),
            ("a.h5:/Step#9/x", "a.h5:/Step#10/x"),
            ("u_09.h5:/u", "u_10.h5:/u"),
            ("snap_0.hdf5:/PartType0/T", "snap_1.hdf5:/PartType0/T"),
            ("plt00010/level_0.h5:/u", "plt00020/level_0.h5:/u"),
            ("out1/sim01-ez-000001.00.h5:/ez", "out1/sim01-ez-000002.00.h5:/ez"),
            ("sim_001.h5:/4/u", "sim_001.h5:/5/u"),
            ("a.h5:/t=0.5/é", "a.h5:/t=1.25/é"),
        ] {
            assert!(goes_on(first, next), "{first} {next}");
        }
    }

    #[test]
    fn other_numbers_keep_fields_apart() {
        for (first, next) in [
            ("a.h5:/T500", "a.h5:/T850"),
            ("a.h5:/PartType0/x", "a.h5:/PartType1/x"),
            ("run1.h5:/u", "run2.h5:/u"),
            ("a.h5:/level_0/u", "a.h5:/level_1/u"),
            ("a.h5:/level/0", "a.h5:/level/1"),
            ("a.h5:/Grid00000001/u", "a.h5:/Grid00000002/u"),
            ("a.cpu0000:/u", "a.cpu0001:/u"),
            ("a.h5:/step_0/0", "a.h5:/step_0/1"),
            ("a.h5:/0001/0001", "a.h5:/0001/0002"),
            ("a.h5:/layout1", "a.h5:/layout2"),
            ("a.h5:/t2m", "a.h5:/t3m"),
        ] {
            assert!(!goes_on(first, next), "{first} {next}");
        }
    }

    #[test]
    fn names_leave_the_counter_out() {
        for (text, expected) in [
            ("s-hx-000001.00.h5:/hx", ["hx", "s-hx:hx"]),
            ("o_000000.h5:/data/0/fields/E/x", ["E/x", "fields/E/x"]),
            ("a.h5:/u_step_0001", ["u", "a:u"]),
            ("a.h5:/step_3/level_1/u", ["level_1/u", "a:level_1/u"]),
            ("rho.h5:/0001", ["rho", "job_01/rho"]),
        ] {
            let name = name(text);
            assert_eq!(name.proposals(name.counters().first(), "")[..2], expected);
        }
    }

    #[test]
    fn fuzz_any_name_has_a_key_and_a_proposal() {
        let words = ["0", "00", "1", ".", "_", "/", "e", "-", "t", "step", "é", ":", "level", "h5", "inf", " "];
        for seed in 0..h5shim_feed::fuzz_rounds() {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut text = || (0..rng.usize(0..12)).map(|_| rng.choice(words).unwrap()).collect::<String>();
            let writer = Process { folder: text(), ..Process::default() };
            let name = Name::new(&Place { file: text().into(), path: text().into() }, &writer, &[]);
            for counter in name.counters() {
                assert!(name.key(Some(&counter)).contains(MASK) && name.pattern(&counter).contains('*'));
                assert!(!name.proposals(Some(&counter), "").is_empty());
            }
        }
    }
}
