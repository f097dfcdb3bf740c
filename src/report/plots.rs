//! The page's plots. Marks are SVG that stretches, and labels are HTML that does not.

use super::Report;
use super::tables::size_label;
use super::timeline::{Grid, Sample, round_up};
use super::units::{self, count, counted, percent};
use super::usage::{SIZES, seconds};
use maud::{Markup, html};

/// With more ranks than this, a lane of the activity plot stands for several.
const LANES: usize = 32;

/// The round values from 0 that are at most `most`.
fn ticks(most: f64, step: f64) -> impl Iterator<Item = f64> {
    (0..).map(move |n| f64::from(n) * step).take_while(move |&tick| tick <= most * 1.0001)
}

fn time_axis(grid: &Grid) -> Markup {
    let length = grid.interval as f64 * grid.len as f64;
    let unit = [3600e9, 60e9].into_iter().find(|&unit| length >= 10.0 * unit).unwrap_or(1.0);
    html! {
        div.x {
            @for tick in ticks(length, round_up(length / 7.0 / unit) * unit) {
                span style={ "left:" (format!("{:.2}%", 100.0 * tick / length)) } { (units::time(tick as u64)) }
            }
        }
    }
}

/// The top of an axis that reaches `most`, and its labelled lines. Steps are round numbers of `unit`.
fn value_axis(most: f64, unit: f64, label: impl Fn(f64) -> String) -> (f64, Markup) {
    let step = (round_up((most / 4.0 / unit).max(1e-9)) * unit).max(1.0);
    let top = (most / step).ceil().max(1.0) * step;
    let lines = html! {
        @for tick in ticks(top, step) {
            div.y style={ "bottom:" (format!("{:.2}%", 100.0 * tick / top)) } { span { (label(tick)) } }
        }
    };
    (top, lines)
}

fn interval(grid: &Grid, index: usize) -> String {
    let edge = |index: usize| units::time(grid.interval.saturating_mul(index as u64));
    format!("{} to {}", edge(index), edge(index + 1))
}

/// Bytes per second of all ranks together, with reads on top of writes.
pub fn throughput(report: &Report) -> Markup {
    let (grid, length) = (&report.grid, seconds(report.grid.interval));
    let rate = |index: usize| {
        let mut sum = Sample::default();
        report.ranks.iter().for_each(|rank| sum.add(rank.series.get(index)));
        (sum.written / length, sum.read / length)
    };
    let rates: Vec<(f64, f64)> = (0..grid.len).map(rate).collect();
    let most = rates.iter().map(|(written, read)| written + read).fold(0.0, f64::max);
    let (top, lines) = value_axis(most, 1024f64.powf((most / 4.0).max(1.0).log(1024.0).floor()), units::rate);
    let height = |rate: f64| if rate > 0.0 { (100.0 * rate / top).max(0.6) } else { 0.0 };
    html! {
        div.plot {
            (lines)
            svg viewBox={ "0 0 " (grid.len) " 100" } preserveAspectRatio="none" role="img" aria-label="Throughput over time" {
                @for (index, &(written, read)) in rates.iter().enumerate() {
                    @for (class, rate, below) in [("write", written, 0.0), ("read", read, height(written))] {
                        @if rate > 0.0 {
                            rect class=(class) x=(index) width="1" y=(format!("{:.1}", 100.0 - below - height(rate)))
                                height=(format!("{:.1}", height(rate))) {
                                title { (interval(grid, index)) ": " (class) "s at " (units::rate(rate)) }
                            }
                        }
                    }
                }
            }
            (time_axis(grid))
        }
    }
}

/// How much of each interval each rank spent in HDF5. Of several ranks in a lane, the busiest shows.
pub fn activity(report: &Report) -> Markup {
    let (grid, lanes) = (&report.grid, report.ranks.chunks(report.ranks.len().div_ceil(LANES).max(1)));
    html! {
        div.plot.lanes.dense[lanes.len() > 8] {
            @for ranks in lanes {
                div.lane {
                    span title=(ranks[0].name) { (ranks[0].name) @if ranks.len() > 1 { " +" (ranks.len() - 1) } }
                    svg viewBox={ "0 0 " (grid.len) " 1" } preserveAspectRatio="none" {
                        @for index in 0..grid.len {
                            @let time = ranks.iter().map(|rank| rank.series.get(index).time).fold(0.0, f64::max);
                            @let share = (time / grid.interval as f64).min(1.0);
                            @if share > 0.0 {
                                rect x=(index) width="1" height="1" opacity=(format!("{:.2}", 0.12 + 0.88 * share)) {
                                    title { (interval(grid, index)) ": " (percent(share)) " in HDF5" }
                                }
                            }
                        }
                    }
                }
            }
            (time_axis(grid))
        }
    }
}

/// How many writes and reads there were of each size.
pub fn sizes(report: &Report) -> Markup {
    let kinds = [("write", &report.total.write.sizes), ("read", &report.total.read.sizes)];
    let most = kinds.iter().flat_map(|(_, sizes)| **sizes).max().unwrap_or(0);
    let (top, lines) = value_axis(most as f64, 1.0, |tick| count(tick as u64));
    html! {
        div.plot.classes {
            (lines)
            @for class in 0..SIZES {
                div.class {
                    @for (kind, sizes) in kinds.iter().filter(|(_, sizes)| sizes[class] > 0) {
                        i class=(kind) style={ "height:" (format!("{:.1}%", 100.0 * sizes[class] as f64 / top)) }
                            title=(counted(sizes[class], kind)) { b { (count(sizes[class])) } }
                    }
                    span { (size_label(class)) }
                }
            }
        }
    }
}

/// The same in a table's cell.
pub fn sparkline(sizes: &[u64; SIZES]) -> Markup {
    let most = sizes.iter().copied().max().unwrap_or(0) as f64;
    html! {
        svg.spark viewBox={ "0 0 " (SIZES * 6) " 16" } {
            path d={ "M0 15.5H" (SIZES * 6) } {}
            @for (class, &calls) in sizes.iter().enumerate().filter(|(_, calls)| **calls > 0) {
                @let height = (16.0 * calls as f64 / most).round().max(2.0);
                rect x=(6 * class) y=(16.0 - height) width="5" height=(height) {
                    title { (size_label(class)) ": " (counted(calls, "call")) }
                }
            }
        }
    }
}
