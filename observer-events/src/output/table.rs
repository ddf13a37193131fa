//! Rows of text in aligned columns.

use unicode_width::UnicodeWidthStr;

use crate::event::escape_controls;

pub fn table(titles: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    lay_out(titles, rows, 0)
}

/// Each column but the last is aligned to the right.
pub fn numeric_table(titles: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    lay_out(titles, rows, titles.len() - 1)
}

fn lay_out(
    titles: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
    right_aligned_columns: usize,
) -> String {
    let escaped = |row: Vec<String>| row.iter().map(|cell| escape_controls(cell).into_owned()).collect();
    let mut lines: Vec<Vec<String>> = vec![titles.iter().map(|title| title.to_string()).collect()];
    lines.extend(rows.into_iter().map(escaped));
    let widest = |column: usize| lines.iter().filter_map(|line| Some(line.get(column)?.width())).max();
    let widths: Vec<usize> = (0..titles.len()).filter_map(widest).collect();
    let aligned = |line: &Vec<String>| {
        let padded = line.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
            let padding = " ".repeat(width - cell.width());
            if column < right_aligned_columns {
                format!("{padding}{cell}  ")
            } else {
                format!("{cell}{padding}  ")
            }
        });
        format!("{}\n", padded.collect::<String>().trim_end())
    };
    lines.iter().map(aligned).collect()
}
