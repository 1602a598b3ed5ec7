use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use serde_json::json;

use crate::{Result, io};

const MIB: f64 = (1 << 20) as f64;

/// What a [`Profiler`](super::Profiler) found. It prints as a table for people to read, with the
/// time of each operation, the memory that it took for results, and a convolution's algorithm.
#[derive(Clone, Debug)]
pub struct Profile {
    pub(super) rows: BTreeMap<Label, Row>,
    pub(super) events: Vec<Event>,
    pub(super) elapsed: Duration,
    /// The most bytes that were in use as an operation ended.
    pub(super) peak: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Label {
    pub name: &'static str,
    pub is_backward: bool,
    pub detail: String,
}

impl Label {
    fn title(&self) -> String {
        format!("{}{}", self.name, if self.is_backward { " backward" } else { "" })
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Row {
    pub calls: u64,
    pub time: Duration,
    pub bytes: u64,
    pub fallbacks: u64,
    pub reads: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Event {
    pub label: Label,
    pub start: Duration,
    pub duration: Duration,
    pub thread: usize,
    pub bytes: usize,
    pub in_use: usize,
}

impl Profile {
    /// For each operation that fell back, how many of its kernels ran on the CPU because their
    /// device lacks them.
    ///
    /// ```
    /// # use faltung::*;
    /// let profiler = Profiler::start();
    /// Tensor::ones([3])?.exp()?;
    /// assert!(profiler.finish().fallbacks().is_empty());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn fallbacks(&self) -> BTreeMap<String, u64> {
        self.counts(|row| row.fallbacks)
    }

    /// For each operation that had to wait for another device than the CPU, how often it read
    /// there.
    ///
    /// ```
    /// # use faltung::*;
    /// let profiler = Profiler::start();
    /// Tensor::ones([3])?.to_vec::<f32>()?;
    /// assert!(profiler.finish().reads().is_empty());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn reads(&self) -> BTreeMap<String, u64> {
        self.counts(|row| row.reads)
    }

    fn counts(&self, count: impl Fn(&Row) -> u64) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for (label, row) in self.rows.iter().filter(|(_, row)| count(row) > 0) {
            *counts.entry(label.title()).or_default() += count(row);
        }
        counts
    }

    /// Writes the first million operations and the memory in use as Chrome's trace events, which
    /// Perfetto opens.
    ///
    /// ```
    /// # use faltung::*;
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("trace.json");
    /// let profiler = Profiler::start();
    /// Tensor::ones([3])?.exp()?;
    /// profiler.finish().save_trace(&path)?;
    /// assert!(std::fs::read_to_string(&path).unwrap().contains(r#""name":"exp""#));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn save_trace(&self, path: impl AsRef<Path>) -> Result<()> {
        let micros = |time: Duration| time.as_nanos() as f64 / 1e3;
        let (mut lines, mut before) = (Vec::new(), None);
        for Event { label, start, duration, thread, bytes, in_use } in &self.events {
            let mut args = json!({ "bytes": bytes });
            if !label.detail.is_empty() {
                args["algorithm"] = label.detail.as_str().into();
            }
            let (name, ts, dur) = (label.title(), micros(*start), micros(*duration));
            lines.push(json!({ "ph": "X", "pid": 1, "tid": thread, "name": name, "ts": ts, "dur": dur, "args": args }).to_string());
            if before.replace(in_use) != Some(in_use) {
                let args = json!({ "bytes": in_use });
                lines.push(
                    json!({ "ph": "C", "pid": 1, "name": "memory", "ts": ts + dur, "args": args })
                        .to_string(),
                );
            }
        }
        io::save_bytes(
            format!("{{\"traceEvents\": [\n{}\n]}}\n", lines.join(",\n")).as_bytes(),
            path,
        )
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = Vec::from_iter(&self.rows);
        rows.sort_by_key(|(_, row)| Reverse(row.time));
        let total: Duration = rows.iter().map(|(_, row)| row.time).sum();
        let millis = |time: Duration| 1e3 * time.as_secs_f64();
        writeln!(f, "{:>10} {:>6} {:>8} {:>10}  operation", "ms", "share", "calls", "new MiB")?;
        for (label, Row { calls, time, bytes, .. }) in rows {
            let (share, mib) = (100.0 * time.div_duration_f64(total), *bytes as f64 / MIB);
            let colon = if label.detail.is_empty() { "" } else { ": " };
            writeln!(
                f,
                "{:10.2} {share:5.1}% {calls:8} {mib:10.1}  {}{colon}{}",
                millis(*time),
                label.title(),
                faltung_core::text::printable(&label.detail)
            )?;
        }
        for (title, counts) in
            [("fell back to the CPU", self.fallbacks()), ("read from a device", self.reads())]
        {
            let parts =
                Vec::from_iter(counts.iter().map(|(name, count)| format!("{name} ({count})")));
            if !parts.is_empty() {
                writeln!(f, "{title}: {}", parts.join(", "))?;
            }
        }
        write!(
            f,
            "{:.2} ms in operations, of {:.2} ms; at most {:.1} MiB in use between them",
            millis(total),
            millis(self.elapsed),
            self.peak as f64 / MIB
        )
    }
}
