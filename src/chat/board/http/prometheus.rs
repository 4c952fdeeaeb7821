//! Prometheus's text exposition format.

use std::fmt;

const NAME_PREFIX: &str = "threadcrew_";

pub struct MetricFamily {
    name: &'static str,
    kind: MetricKind,
    help: &'static str,
    samples: Vec<Sample>,
}

pub enum MetricKind {
    Gauge,
    Summary,
}

pub struct Sample {
    /// The label's name and value.
    label: Option<(&'static str, String)>,
    value: f64,
}

impl Sample {
    pub fn with_label(label_name: &'static str, label_value: String, value: f64) -> Self {
        Sample { label: Some((label_name, label_value)), value }
    }
}

impl MetricFamily {
    pub fn new(
        name: &'static str,
        kind: MetricKind,
        help: &'static str,
        samples: impl IntoIterator<Item = Sample>,
    ) -> Self {
        MetricFamily { name, kind, help, samples: samples.into_iter().collect() }
    }

    /// Creates a gauge with one unlabeled sample.
    pub fn from_value(name: &'static str, help: &'static str, value: f64) -> Self {
        MetricFamily::new(name, MetricKind::Gauge, help, [Sample { label: None, value }])
    }
}

impl fmt::Display for MetricFamily {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = format!("{NAME_PREFIX}{}", self.name);
        let kind = match self.kind {
            MetricKind::Gauge => "gauge",
            MetricKind::Summary => "summary",
        };
        writeln!(formatter, "# HELP {name} {}\n# TYPE {name} {kind}", self.help)?;
        for Sample { label, value } in &self.samples {
            let label = label.as_ref().map(|(name, value)| format_label(name, value)).unwrap_or_default();
            writeln!(formatter, "{name}{label} {value}")?;
        }
        Ok(())
    }
}

fn format_label(name: &str, value: &str) -> String {
    format!("{{{name}=\"{}\"}}", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
