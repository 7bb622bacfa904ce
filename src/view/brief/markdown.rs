//! The brief as Markdown, in which no text from a recording can become a link, a tag or a style.

use analyze::hangs::STUCK_STEP;

use super::{Brief, Budget, Finding, Kernel, LeftOut, Part};
use crate::view::figures::{count, duration, marked, percent, precise, share};

impl Brief {
    pub fn markdown(&self) -> String {
        let bullets = |lines: &[String]| lines.iter().map(|line| format!("- {}\n", prose(line))).collect::<String>();
        let mut sections = [
            ("Step budget", self.budgets.iter().map(budget).collect::<Vec<_>>().join("\n")),
            ("Findings", self.findings_in_words()),
            (
                "Kernels",
                table(&["share", "exclusive time", "launches", "kernel", "call site"], self.kernels.iter().map(kernel)),
            ),
            ("Unknown or estimated", bullets(&self.unknown) + "- `~` marks an estimate, and `-` means unknown.\n"),
            ("Next", self.commands()),
        ];
        // The budget of an engine that is stuck is of the time before that.
        if self.findings.first().is_some_and(|finding| finding.id == STUCK_STEP) {
            sections.swap(0, 1);
        }
        let mut text = format!("# pping report\n\n{}", bullets(&self.summary));
        for (title, body) in sections.iter().filter(|(_, body)| !body.is_empty()) {
            text += &format!("\n## {title}\n\n{body}");
        }
        text + &left_out(self.left_out)
    }

    fn findings_in_words(&self) -> String {
        match (&self.findings[..], self.left_out.findings) {
            ([], 0) => "There are none.\n".into(),
            (findings, _) => (1..).zip(findings).map(finding).collect(),
        }
    }

    fn commands(&self) -> String {
        let lines: String = self.next.iter().map(|next| format!("# {}\n{}\n", next.shows, next.command)).collect();
        if lines.is_empty() { lines } else { format!("```sh\n{lines}```\n") }
    }
}

fn budget(budget: &Budget) -> String {
    let of_step = |time| percent(share(time, Some(budget.mean_ns)));
    let row = |part: &Part| {
        [
            marked(precise(Some(part.time_ns)), part.estimated),
            of_step(part.time_ns),
            marked(precise(part.floor_ns), part.work_estimated),
            code(&part.name),
            part.work.as_deref().map_or("-".into(), code),
        ]
    };
    let others = (budget.other_parts > 0 && !budget.parts.is_empty()).then(|| {
        let (time, name) = (budget.other_time_ns, format!("{} more", budget.other_parts));
        [precise(Some(time)), of_step(time), "-".into(), name, "-".into()]
    });
    let rows = budget.parts.iter().map(row).chain(others);
    let table = table(&["per step", "% of step", "at peak", "part", "work"], rows);
    format!("{}\n{}{table}", prose(&budget.summary), if table.is_empty() { "" } else { "\n" })
}

fn finding((number, finding): (usize, &Finding)) -> String {
    let Finding { id, title, kernel, cost, fact, inference, advice, place, .. } = finding;
    let mut text = format!("{number}. **{title}** (`{id}`)");
    text.extend(kernel.iter().map(|label| format!(" in {}", code(label))));
    text.extend(place.iter().map(|place| format!(" at {}", code(place))));
    let lines =
        [("Cost", cost.as_ref()), ("Fact", Some(fact)), ("Inference", Some(inference)), ("Advice", Some(advice))];
    text.extend(lines.into_iter().filter_map(|(lead, words)| Some(format!("\n   - {lead}: {}", prose(words?)))));
    text + "\n"
}

fn kernel(kernel: &Kernel) -> [String; 5] {
    [
        marked(percent(kernel.share), kernel.time_estimated),
        marked(duration(kernel.own_time_ns), kernel.time_estimated),
        count(Some(kernel.launches)),
        code(&kernel.label),
        kernel.call_site.as_deref().map_or("-".into(), code),
    ]
}

fn left_out(LeftOut { summary, budgets, findings, kernels, unknown, next }: LeftOut) -> String {
    let lists = [
        (findings, "finding"),
        (summary + unknown, "note"),
        (budgets, "phase"),
        (kernels, "kernel"),
        (next, "command"),
    ];
    let words = lists.iter().filter(|(number, _)| *number > 0);
    let words: Vec<_> = words.map(|&(number, noun)| crate::view::figures::amount(number as f64, noun)).collect();
    match words.is_empty() {
        true => String::new(),
        false => {
            format!(
                "\nLeft out: {}. `pping report` without `--brief` shows more, and `--top N` makes its lists longer.\n",
                words.join(", ")
            )
        }
    }
}

/// Without the columns in which nothing is known.
fn table<const N: usize>(titles: &[&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.collect();
    let shown: Vec<_> = (0..N).filter(|&column| rows.iter().any(|row| row[column] != "-")).collect();
    let line = |row: &[String; N]| {
        format!("| {} |\n", shown.iter().map(|&column| row[column].replace('|', "\\|")).collect::<Vec<_>>().join(" | "))
    };
    let head = [titles.map(String::from), titles.map(|_| "---".into())];
    head.iter().chain(&rows).filter(|_| !rows.is_empty()).map(line).collect()
}

/// Between more backticks than it has in a row.
fn code(text: &str) -> String {
    let fence = "`".repeat(text.split(|character| character != '`').map(str::len).max().unwrap_or(0) + 1);
    let padding = if fence.len() > 1 || text.is_empty() { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// Our own notes quote commands in backticks, and those stay code.
fn prose(text: &str) -> String {
    let command = text.split_once(" `pping").and_then(|(before, rest)| Some((before, rest.split_once('`')?)));
    match command {
        Some((before, (words, after))) => {
            format!("{} `pping{words}`{}", escaped(before), prose(after))
        }
        None => escaped(text),
    }
}

/// Agents read the text as it is, so a sign is escaped only where it can have a meaning. A `_` before a letter and a
/// `~` after a space cannot end a style.
fn escaped(text: &str) -> String {
    let (characters, mut escaped) = (Vec::from_iter(text.chars()), String::new());
    let leading_digits = characters.iter().take_while(|character| character.is_ascii_digit()).count();
    for (index, &character) in characters.iter().enumerate() {
        let (before, after) = (index.checked_sub(1).map(|index| characters[index]), characters.get(index + 1));
        let has_meaning = match character {
            '\\' | '`' | '*' | '[' | ']' | '<' | '&' | '$' => true,
            '_' => !after.is_some_and(|after| after.is_alphanumeric()),
            '~' => before.map_or(after == Some(&'~'), |before| before != ' '),
            '#' | '>' | '-' | '+' => index == 0,
            '.' | ')' => index > 0 && index == leading_digits && after == Some(&' '),
            _ => false,
        };
        escaped.extend(has_meaning.then_some('\\').into_iter().chain([character]));
    }
    escaped
}
