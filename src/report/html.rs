//! The report as one page that needs nothing else, not even scripts.

use super::tables::{Cell, Table};
use super::units::{self, count, counted, percent};
use super::usage::Transfers;
use super::{Report, plots};
use h5shim_feed::printable;
use maud::{DOCTYPE, Markup, PreEscaped, html};

const STYLE: &str = include_str!("page.css");

fn tile(name: &str, value: &str, note: &str) -> Markup {
    html! { div.tile { dt { (name) } dd { b { (value) } span { (note) } } } }
}

fn transfer_tile(name: &str, noun: &str, Transfers { tally, .. }: &Transfers) -> Markup {
    let rate = tally.bandwidth().map_or(String::new(), |rate| format!(", at {}", units::rate(rate)));
    tile(name, &units::bytes(tally.bytes), &(counted(tally.calls, noun) + &rate))
}

fn findings(report: &Report) -> Markup {
    html! {
        section {
            h2 { "Findings" }
            @if report.findings.is_empty() { p.card.clear[report.total.calls > 0] { (report.all_clear()) } }
            @for finding in &report.findings {
                article.card.finding {
                    header { h3 { (finding.title) } span.badge { (report.cost(finding)) } }
                    p { (finding.evidence) }
                    ul { @for example in &finding.examples { li { code { (printable(&example.name)) } " " (example.detail) } } }
                    p.fix { b { "Fix" } span { (finding.fix) } }
                }
            }
        }
    }
}

fn plots(report: &Report) -> Markup {
    let legend = html! {
        @for (class, transfers) in [("write", &report.total.write), ("read", &report.total.read)] {
            @if transfers.tally.calls > 0 { span.key { i class=(class) {} (class) "s" } }
        }
    };
    let moves = report.total.write.tally.calls + report.total.read.tally.calls > 0;
    html! {
        section {
            h2 { "Over time" small { "in intervals of " (units::time(report.grid.interval)) } }
            div.card {
                @if moves { figure { figcaption { b { "Throughput" } (legend) } (plots::throughput(report)) } }
                figure {
                    figcaption { b { "Time in HDF5" } span.key { "0%" i.ramp {} "100%" } }
                    (plots::activity(report))
                }
            }
        }
        @if moves {
            section {
                h2 { "Sizes" }
                div.card { figure { figcaption { b { "Calls by bytes moved" } (legend) } (plots::sizes(report)) } }
            }
        }
    }
}

fn cell(cell: &Cell) -> Markup {
    html! {
        @match cell {
            Cell::Name(name) => td.name { code { (printable(name)) } },
            Cell::Words(words) => td.words { (words) },
            Cell::Number(number) => td.number { (number) },
            Cell::Share(share) => td.number {
                (percent(*share)) span.meter { i style={ "width:" (format!("{:.1}%", 100.0 * share)) } {} }
            },
            Cell::Sizes(sizes) => td { (plots::sparkline(sizes)) },
            Cell::Blank => td {},
        }
    }
}

fn table(table: &Table) -> Markup {
    html! {
        section {
            h2 { (table.title) small { (printable(&table.note)) } }
            div.card.scroll tabindex="0" {
                table {
                    thead { tr { @for (n, head) in table.heads.iter().enumerate() { th.number[table.is_numeric(n)] { (head) } } } }
                    tbody { @for row in &table.rows { tr { @for one in row { (cell(one)) } } } }
                }
            }
        }
    }
}

/// Each table has at most `top` rows.
pub fn page(report: &Report, top: usize) -> String {
    let (title, total) = (printable(&report.title()), &report.total);
    let summed = if report.ranks.len() > 1 { ", over all processes" } else { "" };
    let places =
        format!("{} in {}", counted(report.dataset_count as u64, "dataset"), counted(report.file_count as u64, "file"));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "I/O report: " (title) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header { p.brand { "h5shim I/O report" } h1 { (title) } p.muted { (printable(&report.circumstances())) } }
                @for warning in &report.warnings { p.card.warning { (printable(warning)) } }
                dl.tiles {
                    (tile("HDF5's share of the run", &percent(report.hdf5_share), &(units::time(total.time) + summed)))
                    (tile("Calls", &count(total.calls), &places))
                    (transfer_tile("Written", "write", &total.write))
                    (transfer_tile("Read", "read", &total.read))
                }
                (findings(report))
                @if total.calls > 0 { (plots(report)) }
                @for one in &report.tables(top) { (table(one)) }
            }
        }
    };
    page.into_string()
}
