//! The result table, and duration statistics.

use std::time::Duration;

#[derive(Default)]
pub struct Report(Vec<(String, String)>);

impl Report {
    pub fn add_row(&mut self, metric: impl ToString, result: impl ToString) {
        let row = (metric.to_string(), result.to_string());
        eprintln!("{}: {}", row.0, row.1);
        self.0.push(row);
    }

    pub fn print_table(&self) {
        println!("\n| Measure | Result |\n|---|---|");
        self.0.iter().for_each(|(metric, result)| println!("| {metric} | {result} |"));
    }
}

#[derive(Default)]
pub struct Durations(pub Vec<Duration>);

impl Durations {
    pub fn compute_percentile(&self, percent: usize) -> Duration {
        let mut sorted = self.0.clone();
        sorted.sort();
        sorted[(sorted.len() * percent).div_ceil(100) - 1]
    }

    pub fn compute_median(&self) -> Duration {
        self.compute_percentile(50)
    }

    pub fn format_median_and_p99(&self) -> String {
        format!("{} / {}", format_millis(self.compute_median()), format_millis(self.compute_percentile(99)))
    }
}

pub fn format_millis(duration: Duration) -> String {
    format!("{:.1} ms", duration.as_secs_f64() * 1000.0)
}
