//! The results as Markdown tables.

use crate::{contender::Kind, rows::Row, series::Series};

/// A row that has been measured.
pub struct Outcome {
    pub row: Row,
    pub series: Vec<Series>,
}

impl Outcome {
    /// That kind's series; for fngate, that of the first binary.
    pub fn of(&self, kind: Kind) -> Option<&Series> {
        self.series.iter().find(|series| series.contender.kind == kind)
    }

    pub fn table(&self) -> String {
        let nginx = self.of(Kind::Nginx);
        let several_builds = self.series.iter().any(|series| series.contender.build > 0);
        let mut headings = vec![self.row.name, self.row.workload.unit()];
        headings.extend(nginx.map(|_| "vs nginx"));
        headings.extend(several_builds.then_some("vs first build"));
        headings.extend(self.series[0].details.iter().map(|(heading, _)| *heading));
        let lines = self.series.iter().map(|series| {
            let lead = |other| format!("{:.3}x", series.lead_over(other));
            let mut cells = vec![series.contender.to_string(), figure(series.cost())];
            cells.extend(nginx.map(lead));
            if several_builds {
                let first = self.of(series.contender.kind).filter(|_| series.contender.build > 0);
                cells.push(first.map(lead).unwrap_or_default());
            }
            cells.extend(series.details.iter().map(|(_, value)| figure(*value)));
            cells
        });
        format!("{}\n\n{}", self.row.title, markdown(&headings, lines.collect()))
    }
}

/// Every goal that the contenders which ran can decide, or `None` if there is none.
pub fn goals(outcomes: &[Outcome]) -> Option<String> {
    let mut lines = Vec::new();
    for Outcome { row, series: all } in outcomes {
        for (kind, goal) in &row.goals {
            for series in all.iter().filter(|series| series.contender.kind == *kind) {
                lines.extend(goal.judge(series, all).map(|verdict| {
                    let result = if verdict.met { "met" } else { "MISSED" };
                    let subject = format!("{}: {}", row.name, series.contender);
                    vec![subject, row.workload.unit().into(), verdict.account, result.into()]
                }));
            }
        }
    }
    (!lines.is_empty()).then(|| markdown(&["Goal", "Figure", "Measured", "Result"], lines))
}

fn figure(value: f64) -> String {
    let decimals = if value < 100.0 { 2 } else { 0 };
    format!("{value:.decimals$}")
}

/// Padded, so that it also reads well in a terminal.
fn markdown(headings: &[&str], mut lines: Vec<Vec<String>>) -> String {
    lines.insert(0, headings.iter().map(ToString::to_string).collect());
    let widths: Vec<usize> = (0..headings.len())
        .map(|column| lines.iter().map(|line| line[column].chars().count()).fold(3, usize::max))
        .collect();
    let mut rule: Vec<_> = widths.iter().map(|width| "-".repeat(width - 1) + ":").collect();
    rule[0] = "-".repeat(widths[0]);
    lines.insert(1, rule);
    let mut text = String::new();
    for line in lines {
        for (column, (cell, &width)) in line.iter().zip(&widths).enumerate() {
            text += &match column {
                0 => format!("| {cell:<width$} "),
                _ => format!("| {cell:>width$} "),
            };
        }
        text += "|\n";
    }
    text
}
