//! Requests added up by address or by application.

use foldhash::HashMap;
use sorting::SortRows;

use crate::table::{Row, Table, completed};
use crate::texts::Text;
use requests::ticks::{Moment, between};

pub(crate) struct Groups {
    /// Positions of rows, each group's together.
    members: Vec<u32>,
    /// Busiest first, then by name.
    spans: Vec<(u32, u32)>,
}

/// Its figures are worked out when they are asked for: there may be as many applications as requests.
#[derive(Clone, Copy)]
pub(crate) struct Group<'a> {
    pub table: &'a Table,
    members: &'a [u32],
}

impl Groups {
    pub fn of(table: &Table, name: fn(&Row) -> Text) -> Self {
        let mut named: Vec<_> = table.rows.iter().map(name).zip(0..).collect();
        named.sort_unstable();
        let (mut spans, mut from) = (Vec::new(), 0);
        for group in named.chunk_by(|a, b| a.0 == b.0) {
            spans.push((from, group.len() as u32));
            from += group.len() as u32;
        }
        table.texts.sort(&mut spans, |&(from, _)| named[from as usize].0);
        spans.sort_rows_by_key(|&(_, count)| std::cmp::Reverse(count));
        Self { members: named.into_iter().map(|(_, row)| row).collect(), spans }
    }

    pub fn iter<'a>(&'a self, table: &'a Table) -> impl ExactSizeIterator<Item = Group<'a>> {
        let members = |&(from, count): &(u32, u32)| &self.members[from as usize..][..count as usize];
        self.spans.iter().map(members).map(move |members| Group { table, members })
    }
}

impl<'a> Group<'a> {
    pub fn rows(self) -> impl Iterator<Item = &'a Row> + Clone {
        self.members.iter().map(move |&row| &self.table.rows[row as usize])
    }

    /// A text that all its rows share.
    pub fn shared(self, text: fn(&Row) -> Text) -> &'a str {
        &self.table.texts[text(&self.table.rows[self.members[0] as usize])]
    }

    pub fn total(self) -> usize {
        self.members.len()
    }

    pub fn completed(self) -> Option<usize> {
        completed(self.rows())
    }

    pub fn completion_rate(self) -> Option<f64> {
        Some(self.completed()? as f64 / self.total() as f64)
    }

    pub fn durations(self) -> impl Iterator<Item = i64> {
        self.rows().filter_map(Row::duration)
    }

    pub fn mean(self, figure: fn(&Row) -> Option<f64>) -> Option<f64> {
        let (count, sum) =
            self.rows().filter_map(figure).fold((0.0, 0.0), |(count, sum), one| (count + 1.0, sum + one));
        (count > 0.0).then(|| sum / count)
    }

    pub fn mean_duration(self) -> Option<f64> {
        self.mean(|row| row.duration().map(|time| time as f64))
    }

    pub fn first_start(self) -> Moment {
        self.rows().filter_map(|row| row.start).min()
    }

    pub fn last_start(self) -> Moment {
        self.rows().filter_map(|row| row.start).max()
    }

    pub fn span(self) -> Option<i64> {
        between(self.first_start(), self.last_start())
    }

    /// Between the first start and the last, which overstates a short run.
    pub fn throughput(self) -> Option<f64> {
        Some(self.completed()? as f64 * 1e9 / self.span().filter(|&span| span > 0)? as f64)
    }

    /// The distinct values of a part of its addresses, in order.
    pub fn addresses(self, part: fn(&str) -> &str) -> Vec<&'a str> {
        let mut all: Vec<_> = self.rows().map(|row| part(&self.table.texts[row.address])).collect();
        all.retain(|address| !address.is_empty());
        all.sort_unstable();
        all.dedup();
        all
    }
}

/// How often each name occurs.
pub(crate) fn tally<'a>(names: impl Iterator<Item = &'a str>) -> HashMap<&'a str, usize> {
    let mut counts = HashMap::default();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}
