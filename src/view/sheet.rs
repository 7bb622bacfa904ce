//! Text that fits a terminal's width. Everything passes through here, and loses its control codes on the way.

use anstyle::{AnsiColor, Style};
use textwrap::core::display_width;

use crate::output::printable;

const GAP: &str = "  ";
/// A column of text is not cut to less than this.
const NARROWEST: usize = 22;
const WIDEST_PROSE: usize = 120;
/// A sheet of this width keeps only its prose: each paragraph as one line, without styles.
pub const PROSE_ONLY: usize = usize::MAX;

#[derive(Clone, Copy)]
pub enum Column<'a> {
    Figure(&'a str),
    /// May be cut short.
    Text(&'a str),
}

/// How a shell reads the next character.
#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    Plain,
    Quoted,
    Escaped,
}

impl Quoting {
    fn after(self, character: char) -> Self {
        match (self, character) {
            (Self::Plain, '\'') => Self::Quoted,
            (Self::Plain, '\\') => Self::Escaped,
            (Self::Quoted, '\'') | (Self::Escaped, _) => Self::Plain,
            _ => self,
        }
    }
}

pub struct Sheet {
    text: String,
    width: usize,
    /// The headings of the columns that the latest table shows.
    shown_titles: Vec<String>,
    /// The headings of the columns, in any table, for which there was no room.
    hidden_titles: Vec<String>,
    /// The marks that the text uses, which `legend` explains.
    has_estimate: bool,
    has_unknown: bool,
    has_cut_text: bool,
}

impl Sheet {
    pub fn new(width: usize) -> Self {
        Self {
            text: String::new(),
            width,
            shown_titles: Vec::new(),
            hidden_titles: Vec::new(),
            has_estimate: false,
            has_unknown: false,
            has_cut_text: false,
        }
    }

    pub fn into_text(self) -> String {
        self.text
    }

    pub fn has_tables(&self) -> bool {
        self.width != PROSE_ONLY
    }

    pub fn blank(&mut self) {
        self.text.push('\n');
    }

    /// Never wrapped, so that it can be pasted.
    pub fn line(&mut self, text: &str) {
        self.styled(Style::new(), &printable(text));
    }

    /// A shell command that quotes with single quotes. Its lines are continued with backslashes, so it can be pasted.
    pub fn command(&mut self, lead: &str, command: &str) {
        let (mut quoting, mut line, indent) = (Quoting::Plain, lead.to_owned(), " ".repeat(lead.len().max(2)));
        let mut scanned = Quoting::Plain;
        let ends_word = |character| {
            scanned = scanned.after(character);
            character == ' ' && scanned == Quoting::Plain
        };
        for (index, word) in Vec::from_iter(command.split_inclusive(ends_word)).into_iter().enumerate() {
            if index > 0 && display_width(&line) + display_width(word) + 2 > self.width {
                self.line(&(std::mem::replace(&mut line, indent.clone()) + "\\"));
            }
            for character in word.chars() {
                // A word that is longer than a line goes on at the very start of the next.
                if display_width(&line) + 3 > self.width && quoting != Quoting::Escaped {
                    let quote = if quoting == Quoting::Quoted { "'" } else { "" };
                    self.line(&(std::mem::replace(&mut line, quote.into()) + quote + "\\"));
                }
                line.push(character);
                quoting = quoting.after(character);
            }
        }
        self.line(&line);
    }

    pub fn heading(&mut self, text: &str) {
        self.wrapped(Style::new().bold(), "", text);
    }

    pub fn warning(&mut self, text: &str) {
        self.wrapped(AnsiColor::Yellow.on_default().bold(), "", text);
    }

    pub fn paragraph(&mut self, lead: &str, text: &str) {
        self.wrapped(Style::new(), lead, text);
    }

    fn wrapped(&mut self, style: Style, lead: &str, text: &str) {
        if self.width == PROSE_ONLY {
            return self.line(&format!("{lead}{text}"));
        }
        let indent = " ".repeat(lead.len());
        let options = textwrap::Options::new(self.width.min(WIDEST_PROSE))
            .initial_indent(lead)
            .subsequent_indent(&indent)
            .break_words(false);
        for line in textwrap::wrap(&printable(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation)) {
            self.styled(style, &line);
        }
    }

    fn styled(&mut self, style: Style, line: &str) {
        // A tilde before a letter or a slash belongs to a name or a path.
        self.has_estimate |=
            line.split('~').skip(1).any(|rest| rest.starts_with(|next: char| next.is_ascii_digit() || next == '<'));
        self.text += &format!("{style}{}{style:#}\n", line.trim_end());
    }

    /// Leaves out the columns in which nothing is known, and cuts the widest text, then the last columns, to fit.
    pub fn table<const N: usize>(&mut self, columns: [Column; N], rows: Vec<[String; N]>) {
        if !self.has_tables() {
            return;
        }
        let titles = columns.map(|(Column::Figure(title) | Column::Text(title))| printable(title));
        let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|cell| printable(cell))).collect();
        let mut shown: Vec<_> =
            (0..N).filter(|&index| rows.iter().any(|row| !["", "-"].contains(&row[index].as_str()))).collect();
        let mut widths: [usize; N] = std::array::from_fn(|index| {
            rows.iter().chain([&titles]).map(|row| display_width(&row[index])).max().unwrap_or(0).min(self.width)
        });
        let hidden_earlier = self.hidden_titles.len();
        while shown.iter().map(|&index| widths[index] + GAP.len()).sum::<usize>() > self.width + GAP.len() {
            let cuttable =
                shown.iter().filter(|&&index| matches!(columns[index], Column::Text(_)) && widths[index] > NARROWEST);
            match cuttable.max_by_key(|&&index| widths[index]) {
                Some(&widest) => widths[widest] -= 1,
                None => {
                    // The first column of text names the rows, so it stays.
                    let names = shown.iter().position(|&index| matches!(columns[index], Column::Text(_)));
                    let Some(last) = (0..shown.len()).rfind(|&place| Some(place) != names) else { break };
                    let title = format!("\"{}\"", titles[shown.remove(last)]);
                    if title.len() > 2 && !self.hidden_titles.contains(&title) {
                        self.hidden_titles.insert(hidden_earlier, title);
                    }
                }
            }
        }
        self.shown_titles = shown.iter().map(|&index| titles[index].clone()).collect();
        for (cell, width) in rows.iter().flat_map(|row| shown.iter().map(|&index| (&row[index], widths[index]))) {
            self.has_estimate |= cell.starts_with('~') && !cell.starts_with("~/");
            self.has_unknown |= cell == "-";
            self.has_cut_text |= display_width(cell) > width;
        }
        for (style, row) in
            [(Style::new().dimmed(), &titles)].into_iter().chain(rows.iter().map(|row| (Style::new(), row)))
        {
            let cells = shown.iter().map(|&index| {
                let cell = cut(&row[index], widths[index]);
                let padding = " ".repeat(widths[index].saturating_sub(display_width(&cell)));
                if matches!(columns[index], Column::Figure(_)) { padding + &cell } else { cell + &padding }
            });
            self.styled(style, &cells.collect::<Vec<_>>().join(GAP));
        }
    }

    /// Whether the latest table shows this column.
    pub fn shows(&self, title: &str) -> bool {
        self.shown_titles.iter().any(|shown| shown == title)
    }

    /// Explains a column of the latest table, if that table shows it. Returns whether it does.
    pub fn define(&mut self, title: &str, meaning: &str) -> bool {
        let is_shown = self.shows(title);
        if is_shown {
            self.paragraph("", &format!("\"{title}\": {meaning}"));
        }
        is_shown
    }

    /// Explains the marks that the text has used so far, and no others, and names the columns that did not fit.
    pub fn legend(&mut self) {
        let marks = [
            (self.has_estimate, "\"~\" marks an estimate."),
            (self.has_unknown, "\"-\" means unknown or not applicable."),
            (self.has_cut_text, "\"…\" marks text that was shortened to fit."),
        ];
        let used: Vec<_> = marks.into_iter().filter_map(|(is_used, meaning)| is_used.then_some(meaning)).collect();
        if !used.is_empty() {
            self.paragraph("Legend: ", &used.join(" "));
        }
        if !self.hidden_titles.is_empty() {
            let titles = self.hidden_titles.join(", ");
            self.paragraph(
                "Hidden columns: ",
                &format!("{titles}. To see them, widen the terminal or set COLUMNS=400."),
            );
        }
    }

    /// Says how many rows a list has left out.
    pub fn more(&mut self, all: usize, shown: usize) {
        if all > shown {
            self.line(&format!("{} more (--top {all})", all - shown));
        }
    }
}

/// Keeps both ends, which is where names and places differ. The folded paths of modules differ only at their ends.
pub(super) fn cut(text: &str, width: usize) -> String {
    if display_width(text) <= width {
        return text.to_owned();
    }
    let fitting = |room: usize| {
        let mut used = 0;
        move |character: &char| {
            used += display_width(character.encode_utf8(&mut [0; 4]));
            used <= room
        }
    };
    let tail_width = if text.contains(".*.") { width.saturating_sub(1) } else { width / 2 };
    let tail: Vec<_> = text.chars().rev().take_while(fitting(tail_width)).collect();
    text.chars()
        .take_while(fitting(width.saturating_sub(tail_width + 1)))
        .chain(['…'])
        .chain(tail.into_iter().rev())
        .collect()
}
