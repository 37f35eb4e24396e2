//! Printing for people: tables, and other people's text made safe for a terminal.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::Error;

/// Prints to standard output. A reader that leaves early, as `head` does, is no error.
pub fn print(text: impl FnOnce(&mut dyn Write) -> Result<(), Error>) -> Result<(), Error> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    match text(&mut out).and_then(|()| Ok(out.flush()?)) {
        Err(Error::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Spells out whatever could steer the terminal or reorder the line.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for it in text.chars() {
        let reorders = matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match (it.is_control() && it != '\t') || reorders {
            true => safe.extend(it.escape_default()),
            false => safe.push(it),
        }
    }
    safe
}

/// The columns in `right` are aligned to the right.
pub fn table<const N: usize>(
    out: &mut dyn Write,
    headings: [&str; N],
    right: std::ops::Range<usize>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell)));
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let widest = |column| {
        rows.iter().map(|row: &[String; N]| &row[column]).map(|it: &String| it.width()).max()
    };
    let widths: [usize; N] = std::array::from_fn(|column| widest(column).unwrap_or(0));
    for row in &rows {
        let cells = row.iter().enumerate().map(|(column, cell)| {
            let gap = " ".repeat(widths[column] - cell.width());
            match right.contains(&column) {
                true => format!("{gap}{cell}  "),
                false => format!("{cell}{gap}  "),
            }
        });
        writeln!(out, "{}", cells.collect::<String>().trim_end())?;
    }
    Ok(())
}
