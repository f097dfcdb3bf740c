//! The report for a terminal.

use super::Report;
use super::tables::{Cell, Table, size_label};
use super::units::{self, count, counted, percent};
use super::usage::{SIZES, Transfers};
use console::{Alignment, Style, measure_text_width, pad_str};
use h5shim_feed::printable;
use std::io::{self, Write};

/// Prose is wrapped here, and a longer name in a table loses its middle.
const LINE: usize = 100;
const NAME: usize = 44;
const BAR: usize = 24;

struct Page<W> {
    out: W,
    is_styled: bool,
}

/// The start and the end of a name that is too long, since both tell names apart.
fn shortened(name: &str, most: usize) -> String {
    let chars: Vec<char> = printable(name).chars().collect();
    match chars.len() > most {
        true => chars[..most / 3].iter().chain(&['…']).chain(&chars[chars.len() + 1 + most / 3 - most..]).collect(),
        false => chars.into_iter().collect(),
    }
}

/// The height of each count, from 1 to `steps`; 0 only for none.
fn heights(counts: &[u64; SIZES], most: u64, steps: usize) -> [usize; SIZES] {
    counts.map(|count| (count as f64 / most.max(1) as f64 * steps as f64).ceil() as usize)
}

fn sparkline(counts: &[u64; SIZES]) -> String {
    let marks = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    heights(counts, counts.iter().copied().max().unwrap_or(0), 8).iter().map(|&height| marks[height]).collect()
}

impl<W: Write> Page<W> {
    fn style(&self) -> Style {
        Style::new().force_styling(self.is_styled)
    }

    fn heading(&mut self, title: &str, note: &str) -> io::Result<()> {
        let (title, dim) = (self.style().bold().apply_to(title), self.style().dim());
        match note {
            "" => writeln!(self.out, "\n{title}"),
            _ => writeln!(self.out, "\n{title}  {}", dim.apply_to(printable(note))),
        }
    }

    /// The lines after the first start below the end of `lead`.
    fn prose(&mut self, lead: &str, text: &str) -> io::Result<()> {
        let indent = measure_text_width(lead);
        let mut column = indent;
        write!(self.out, "{lead}")?;
        for word in printable(text).split(' ') {
            let width = measure_text_width(word);
            if column > indent && column + 1 + width > LINE {
                write!(self.out, "\n{:indent$}", "")?;
                column = indent;
            }
            let gap = usize::from(column > indent);
            write!(self.out, "{:gap$}{word}", "")?;
            column += gap + width;
        }
        writeln!(self.out)
    }

    /// The first row is the heads.
    fn grid(&mut self, rows: &[Vec<String>], is_numeric: impl Fn(usize) -> bool) -> io::Result<()> {
        let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
        let align = |column| if is_numeric(column) { Alignment::Right } else { Alignment::Left };
        let columns: Vec<(usize, Alignment)> =
            (0..rows[0].len()).map(|column| (width(column), align(column))).collect();
        for (n, row) in rows.iter().enumerate() {
            let cells: Vec<_> =
                row.iter().zip(&columns).map(|(cell, &(width, align))| pad_str(cell, width, align, None)).collect();
            let style = if n == 0 { self.style().dim() } else { self.style() };
            writeln!(self.out, "  {}", style.apply_to(cells.join("  ").trim_end()))?;
        }
        Ok(())
    }

    fn table(&mut self, table: &Table) -> io::Result<()> {
        self.heading(table.title, &table.note)?;
        let text = |cell: &Cell| match cell {
            Cell::Name(name) => shortened(name, NAME),
            Cell::Words(text) | Cell::Number(text) => text.clone(),
            Cell::Share(share) => percent(*share),
            Cell::Sizes(sizes) => sparkline(sizes),
            Cell::Blank => String::new(),
        };
        let mut rows = vec![table.heads.iter().map(|head| head.to_string()).collect()];
        rows.extend(table.rows.iter().map(|row| row.iter().map(text).collect()));
        self.grid(&rows, |column| table.is_numeric(column))
    }

    fn sizes(&mut self, kinds: &[(&str, &Transfers)]) -> io::Result<()> {
        let is_used = |&class: &usize| kinds.iter().any(|(_, transfers)| transfers.sizes[class] > 0);
        let Some((first, last)) = (0..SIZES).find(is_used).zip((0..SIZES).rfind(is_used)) else { return Ok(()) };
        let most = kinds.iter().flat_map(|(_, transfers)| transfers.sizes).max().unwrap_or(0);
        self.heading(
            "Sizes",
            &format!("the tables show all {SIZES} classes, from {} to {}", size_label(0), size_label(SIZES - 1)),
        )?;
        let mut rows = vec![vec!["Size".to_string()]];
        rows.extend((first..=last).map(|class| vec![size_label(class)]));
        for (name, transfers) in kinds {
            rows[0].extend([name.to_string(), String::new()]);
            for (row, class) in rows[1..].iter_mut().zip(first..) {
                let bar = self.style().cyan().apply_to("■".repeat(heights(&transfers.sizes, most, BAR)[class]));
                row.extend([count(transfers.sizes[class]), bar.to_string()]);
            }
        }
        self.grid(&rows, |column| column == 0 || column % 2 == 1)
    }

    fn findings(&mut self, report: &Report) -> io::Result<()> {
        self.heading("Findings", "")?;
        if report.findings.is_empty() {
            return self.prose("  ", report.all_clear());
        }
        for (n, finding) in report.findings.iter().enumerate() {
            let title = self.style().bold().yellow().apply_to(format!("{}. {}", n + 1, finding.title));
            writeln!(self.out, "{}  {title}  ({})", if n > 0 { "\n" } else { "" }, report.cost(finding))?;
            self.prose("     ", &finding.evidence)?;
            for example in &finding.examples {
                let name = self.style().cyan().apply_to(shortened(&example.name, 2 * NAME));
                writeln!(self.out, "       {name}  {}", example.detail)?;
            }
            self.prose(&format!("     {} ", self.style().bold().green().apply_to("Fix:")), finding.fix)?;
        }
        Ok(())
    }
}

/// Each table has at most `top` rows.
pub fn write(report: &Report, top: usize, is_styled: bool, out: impl Write) -> io::Result<()> {
    let (mut page, total) = (Page { out, is_styled }, &report.total);
    let (bold, dim) = (page.style().bold(), page.style().dim());
    writeln!(page.out, "{}", bold.apply_to(shortened(&report.title(), LINE)))?;
    writeln!(page.out, "{}", dim.apply_to(printable(&report.circumstances())))?;
    for warning in &report.warnings {
        page.prose(&format!("{} ", page.style().bold().red().apply_to("Warning:")), warning)?;
    }
    let share = bold.apply_to(format!("HDF5 took {} of the run", percent(report.hdf5_share)));
    let summed = if report.ranks.len() > 1 { " over all processes" } else { "" };
    writeln!(page.out, "\n{share}: {} in {}{summed}", counted(total.calls, "call"), units::time(total.time))?;
    let mut kinds = Vec::new();
    for (head, verb, noun, transfers) in
        [("Writes", "wrote", "write", &total.write), ("Reads", "read ", "read", &total.read)]
    {
        let Some(rate) = transfers.tally.bandwidth() else { continue };
        let (bytes, calls) = (units::bytes(transfers.tally.bytes), counted(transfers.tally.calls, noun));
        writeln!(page.out, "  {verb} {bytes} in {calls}, at {}", units::rate(rate))?;
        kinds.push((head, transfers));
    }
    page.findings(report)?;
    page.sizes(&kinds)?;
    report.tables(top).iter().try_for_each(|table| page.table(table))
}
