//! The rules of `--alert`, as users type them.

use super::options::parse_duration;
use anyhow::{Context, Result, bail};
use h5shim_feed::filter::Pattern;
use std::str::FromStr;
use std::time::Duration;

const FORMS: &str =
    "a rule is nan, max>N, min<N, abs>N, mean>N, growth>N or silent>TIME, with GLOB: before it to choose fields";

#[derive(Clone, Debug)]
pub struct Rule {
    pub text: String,
    pub pattern: Option<Pattern>,
    pub test: Test,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Test {
    Nan,
    /// `is_above` is `>`.
    Limit {
        measure: Measure,
        is_above: bool,
        limit: f64,
    },
    Growth(f64),
    Silent(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Min,
    Max,
    Abs,
    Mean,
}

impl FromStr for Rule {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Rule> {
        let (glob, test) = text.rsplit_once(':').map_or((None, text), |(glob, test)| (Some(glob.trim()), test));
        let (name, rest) = test.split_at(test.find(['<', '>']).unwrap_or(test.len()));
        let (sign, value) = rest.split_at(rest.len().min(1));
        let number = || {
            value.trim().parse().ok().filter(|x: &f64| x.is_finite()).with_context(|| format!("'{value}' is no number"))
        };
        let limit = |measure| anyhow::Ok(Test::Limit { measure, is_above: sign == ">", limit: number()? });
        let test = match (&*name.trim().to_lowercase(), sign) {
            ("nan", "") => Test::Nan,
            ("min" | "max" | "abs" | "mean" | "growth" | "silent", "") => {
                bail!("the limit is missing; quote the rule, or the shell takes > and <")
            }
            ("min", _) => limit(Measure::Min)?,
            ("max", _) => limit(Measure::Max)?,
            ("abs", _) => limit(Measure::Abs)?,
            ("mean", _) => limit(Measure::Mean)?,
            ("growth", ">") => {
                Test::Growth(Some(number()?).filter(|&factor| factor > 0.0).context("growth is a factor above 0")?)
            }
            ("silent", ">") => Test::Silent(parse_duration(value)?),
            _ => bail!(FORMS),
        };
        Ok(Rule { text: text.into(), pattern: glob.map(str::parse).transpose().map_err(anyhow::Error::msg)?, test })
    }
}
