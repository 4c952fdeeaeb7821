//! Rewrites tables for phone screens: a narrow table is aligned in a code block, and a wide one becomes one list per
//! row.

use pulldown_cmark::{Event, Parser};
use unicode_width::UnicodeWidthStr;

use super::{PLACEHOLDER, line::Line};

/// The approximate number of monospace characters that a phone displays without wrapping.
const MAX_TABLE_WIDTH: usize = 42;
const COLUMN_SEPARATOR: &str = "  ";

/// Returns the number of lines in the table at the start of `lines`, or `None` if they do not start with a table.
pub fn count_table_lines(lines: &[&str]) -> Option<usize> {
    let [header, delimiter_row, rows @ ..] = lines else { return None };
    let is_dashes = |cell: &String| cell.contains('-') && cell.chars().all(|character| "-:".contains(character));
    let is_table = header.contains('|')
        && delimiter_row.contains('|')
        && delimiter_row.contains('-')
        && parse_cells(delimiter_row).iter().all(is_dashes);
    is_table.then(|| 2 + rows.iter().take_while(|row| row.contains('|') && !row.contains("```")).count())
}

pub fn rewrite_table(source: &[&str], block: usize) -> Vec<Line<'static>> {
    let rows: Vec<_> =
        source.iter().enumerate().filter(|(index, _)| *index != 1).map(|(_, row)| parse_cells(row)).collect();
    // Links are not rendered in a code block.
    let has_links = source.iter().any(|row| row.contains("://") || row.contains("](") || row.contains(PLACEHOLDER));
    match format_aligned_table(&rows).filter(|_| !has_links) {
        Some(lines) => {
            let line =
                |text: String| Line::Code { block, language: "", text: Line::escape_fences(&text).into_owned().into() };
            lines.into_iter().map(line).collect()
        }
        None => format_as_list(&rows).into_iter().map(|text| Line::Prose(text.into())).collect(),
    }
}

fn parse_cells(row: &str) -> Vec<String> {
    let row = row.trim();
    let mut cells = vec![String::new()];
    for character in row.strip_prefix('|').unwrap_or(row).chars() {
        match cells.last_mut() {
            Some(cell) if character == '|' && cell.ends_with('\\') => cell.replace_range(cell.len() - 1.., "|"),
            Some(cell) if character != '|' => cell.push(character),
            _ => cells.push(String::new()),
        }
    }
    cells.pop_if(|last| last.is_empty());
    cells.iter().map(|cell| cell.trim().to_owned()).collect()
}

/// Returns `None` if the aligned table would be wider than `MAX_TABLE_WIDTH`.
fn format_aligned_table(rows: &[Vec<String>]) -> Option<Vec<String>> {
    let mut rows: Vec<Vec<String>> =
        rows.iter().map(|row| row.iter().map(|cell| strip_markup(cell)).collect()).collect();
    let column_count = rows
        .iter()
        .map(Vec::len)
        .max()
        .filter(|column_count| *column_count <= MAX_TABLE_WIDTH / COLUMN_SEPARATOR.len())?;
    let column_width = |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.width()).max();
    let widths: Vec<usize> = (0..column_count).filter_map(column_width).collect();
    if widths.iter().map(|width| width + COLUMN_SEPARATOR.len()).sum::<usize>()
        > MAX_TABLE_WIDTH + COLUMN_SEPARATOR.len()
    {
        return None;
    }
    rows.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());
    let line = |row: &Vec<String>| {
        let padded = row.iter().zip(&widths).map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.width())));
        padded.collect::<Vec<_>>().join(COLUMN_SEPARATOR).trim_end().to_owned()
    };
    Some(rows.iter().map(line).collect())
}

fn strip_markup(cell: &str) -> String {
    // The leading dot prevents a cell such as `-` or `1.` from being parsed as a list.
    let inline = format!(". {cell}");
    let fragments = Parser::new(&inline).filter_map(|event| match event {
        Event::Text(text) | Event::Code(text) | Event::InlineHtml(text) => Some(text.into_string()),
        _ => None,
    });
    fragments.collect::<String>()[1..].trim().to_owned()
}

fn format_as_list(rows: &[Vec<String>]) -> Vec<String> {
    let [header, rows @ ..] = rows else { return Vec::new() };
    let mut is_shown = vec![false; header.len()];
    let mut lines = Vec::new();
    for row in rows {
        for (column, cell) in row.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            // A long heading is output only once, so that the list cannot be many times larger than the table.
            let heading = header
                .get(column)
                .filter(|heading| !heading.is_empty() && (heading.len() <= MAX_TABLE_WIDTH || !is_shown[column]));
            let field = heading.map_or(cell.clone(), |heading| format!("{heading}: {cell}"));
            is_shown.get_mut(column).into_iter().for_each(|shown| *shown = true);
            lines.push(if column == 0 { format!("**{}**", field.replace("**", "")) } else { format!("- {field}") });
        }
    }
    let unused_headings = header.iter().zip(is_shown).filter(|(heading, shown)| !shown && !heading.is_empty());
    lines.extend(unused_headings.map(|(heading, _)| format!("- {heading}: –")));
    lines
}
