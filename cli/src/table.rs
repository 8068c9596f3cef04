//! Rows of text in aligned columns, as kubectl prints them.

use std::fmt;

/// The first row is the heading.
pub struct Table<const N: usize>(pub Vec<[String; N]>);

impl<const N: usize> Table<N> {
    pub fn new(heading: [&str; N]) -> Self {
        Self(vec![heading.map(String::from)])
    }

    pub fn push(&mut self, row: [String; N]) {
        self.0.push(row.map(|cell| crate::print::harmless(&cell)));
    }
}

impl<const N: usize> fmt::Display for Table<N> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| self.0.iter().map(|row| row[column].chars().count()).max();
        let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
        self.0.iter().try_for_each(|row| {
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
            writeln!(out, "{}", cells.collect::<Vec<_>>().join("   ").trim_end())
        })
    }
}
