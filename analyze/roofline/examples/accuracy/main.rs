//! Scores the estimator on kernels recorded with Nsight Compute, beside a simple baseline.
//!
//! `cargo run -p roofline --example accuracy -- DIRECTORY`
//!
//! The estimator was designed on the 28 recordings of the manual, which come from eight sources. As a check, each
//! source was left out in turn, and the estimator's two tuned constants were chosen on the others. The median errors
//! stayed at 1.2% and 1.7%, and 19 of 21 verdicts were right. The verdict's rule for FP64 was drawn from Nsight
//! Compute's sample `sobelDouble`, so that sample is no independent check of it.

mod baseline;
mod case;
mod degrade;
mod score;

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

use case::Case;
use score::{FIGURES, Score, answer, median, name};

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let directory = std::env::args().nth(1).ok_or("usage: accuracy DIRECTORY (of recorded kernels, as *.json)")?;
    let cases = case::read_all(Path::new(&directory))?;
    if cases.is_empty() {
        return Err(format!("{directory} holds no *.json file").into());
    }
    println!("Error, and the range over the truth; ! marks a miss.");
    println!("{:<30}{:<25}{:<25}{:<25}bound (truth)", "kernel", FIGURES[0], FIGURES[1], FIGURES[2]);
    cases.iter().for_each(print_case);

    println!("\nMedian and largest error, ranges that hold the truth, and their median width.");
    println!("{:<24}{:<30}{:<30}{:<30}bound", "", FIGURES[0], FIGURES[1], FIGURES[2]);
    print_score("baseline", &Score::new(&cases, baseline::answer));
    print_score("estimator", &Score::new(&cases, answer));
    print_score("  200 selected samples", &Score::new(&degrade::thinned(&cases), answer));
    print_score("  half the samples lost", &Score::new(&degrade::half_lost(&cases), answer));
    print_score("  launches not timed", &Score::new(&degrade::untimed(&cases), answer));
    print_score("  no _not_issued", &Score::new(&degrade::without_not_issued(&cases), answer));

    let equal = cases.iter().filter(|Case { recording, truth, .. }| {
        roofline::occupancy(&recording.device, &recording.launches[0].shape)
            .is_some_and(|occupancy| (100.0 * occupancy.theoretical - truth.theoretical_occupancy_pct).abs() < 0.01)
    });
    println!("\nTheoretical occupancy equals Nsight Compute's on {} of {}.", equal.count(), cases.len());
    Ok(())
}

fn print_case(case: &Case) {
    let answer = answer(&case.recording).unwrap_or_default();
    print!("{:<30}", case.name);
    for (figure, truth) in answer.figures.into_iter().zip(case.truth.figures()) {
        let cell = figure.zip(truth).map_or(String::new(), |(figure, truth)| {
            let [low, high] = figure.range.unwrap_or_default().map(|end| end / truth);
            let miss = if (low..=high).contains(&1.0) { "" } else { " !" };
            format!("{:+6.1}% {low:.2}-{high:.2}{miss}", 100.0 * (figure.value / truth - 1.0))
        });
        print!("{cell:<25}");
    }
    let truth = case.truth.bound.as_deref().unwrap_or("-");
    let miss = if truth == "-" || truth == name(answer.bound) { "" } else { " !" };
    println!("{} ({truth}){miss}", name(answer.bound));
}

fn print_score(label: &str, score: &Score) {
    print!("{label:<24}");
    for errors in &score.figures {
        let largest = errors.relative.iter().copied().fold(0.0, f64::max);
        let mut cell = format!("{:4.1}% {:3.0}%", 100.0 * median(&errors.relative), 100.0 * largest);
        if !errors.widths.is_empty() {
            cell += &format!(" {:>3}/{:<3} x{:.2}", errors.inside, errors.relative.len(), median(&errors.widths));
        }
        print!("{:<30}", if errors.relative.is_empty() { "" } else { &cell });
    }
    println!("{}/{}", score.bounds_equal, score.bounds);
}
