//! Several runs side by side, as a table and as an SVG chart.

use super::page::Escaped;
use crate::format::cfg::Cfg;
use crate::format::run::Run;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::path::Path;

/// How a chart of ours begins.
pub const CHART_START: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" class="darknet-runs""#;
/// Okabe and Ito's colours, which most colour-blind people can tell apart.
const COLOURS: [&str; 7] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
const PANEL: [f64; 2] = [420.0, 300.0];
const MARGIN: f64 = 60.0;
const LEGEND_LINE: f64 = 20.0;
const MAX_POINTS: usize = 1000;

type Curve = BTreeMap<u64, f64>;

/// A run's folder and cfg, without the folders that all runs share.
fn names(runs: &[Run]) -> Vec<String> {
    let is_shared = |folder: &&Path| runs.iter().all(|run| run.path.starts_with(folder));
    let shared = runs[0].path.ancestors().skip(1).find(is_shared).unwrap_or(Path::new(""));
    let name = |run: &Run| {
        let path = run.path.strip_prefix(shared).unwrap_or(&run.path).to_string_lossy();
        path.trim_end_matches("_metrics.jsonl").to_owned()
    };
    runs.iter().map(name).collect()
}

/// A run's `[net]` keys, its seed and its data.
fn settings(run: &Run) -> BTreeMap<String, String> {
    let cfg =
        run.record.as_ref().and_then(|record| Cfg::parse(&run.path, record.cfg.as_bytes()).ok());
    let mut settings: BTreeMap<_, _> = cfg.iter().flat_map(Cfg::net_values).collect();
    settings.extend(run.seed.map(|seed| ("seed".to_owned(), seed.to_string())));
    settings.extend(run.record.iter().map(|record| ("data".to_owned(), record.data.clone())));
    settings
}

/// A line for each run, with the settings in which the runs differ.
pub fn table(runs: &[Run]) -> String {
    let settings: Vec<_> = runs.iter().map(settings).collect();
    let differs = |key: &&String| settings.iter().any(|own| own.get(*key) != settings[0].get(*key));
    let keys: BTreeSet<_> = settings.iter().flat_map(BTreeMap::keys).filter(differs).collect();
    let results = ["iterations", "loss", "best mAP", "best mAP50-95", "minutes"];
    let titles = ["run"].into_iter().chain(keys.iter().map(|key| key.as_str())).chain(results);
    let mut rows = vec![titles.map(str::to_owned).collect::<Vec<_>>()];
    for ((run, name), settings) in runs.iter().zip(names(runs)).zip(&settings) {
        let best = |curve: &Curve| {
            curve.values().copied().reduce(f64::max).map(|best| format!("{:.2}%", 100.0 * best))
        };
        let last = run.average_loss.last_key_value();
        let results = [
            last.map(|(iteration, _)| iteration.to_string()),
            last.map(|(_, loss)| format!("{loss:.4}")),
            best(&run.map),
            best(&run.map50_95),
            Some(format!("{:.1}", run.seconds / 60.0)),
        ];
        let cells = keys.iter().map(|&key| settings.get(key).cloned()).chain(results);
        rows.push(
            [name]
                .into_iter()
                .chain(cells.map(|cell| cell.unwrap_or_else(|| "-".into())))
                .collect(),
        );
    }
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}  ", width(column)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub struct Chart<'a>(pub &'a [Run]);

struct Panel {
    title: &'static str,
    curve: fn(&Run) -> &Curve,
    /// The loss falls by orders of magnitude.
    is_logarithmic: bool,
}

impl Display for Chart<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut panels = vec![
            Panel { title: "average loss", curve: |run| &run.average_loss, is_logarithmic: true },
            Panel { title: "mAP", curve: |run| &run.map, is_logarithmic: false },
            Panel { title: "mAP50-95", curve: |run| &run.map50_95, is_logarithmic: false },
        ];
        panels.retain(|panel| self.0.iter().any(|run| !(panel.curve)(run).is_empty()));
        let width = panels.len().max(1) as f64 * (PANEL[0] + MARGIN) + MARGIN;
        let legend = PANEL[1] + 1.5 * MARGIN;
        let height = legend + LEGEND_LINE * (self.0.len() + 1) as f64;
        writeln!(
            f,
            r#"{CHART_START} width="{width}" height="{height}" font-family="sans-serif" font-size="13">"#
        )?;
        writeln!(f, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
        for (index, panel) in panels.iter().enumerate() {
            let left = MARGIN + index as f64 * (PANEL[0] + MARGIN);
            writeln!(f, r#"<g transform="translate({left} {})">"#, MARGIN / 2.0)?;
            panel.draw(self.0, f)?;
            writeln!(f, "</g>")?;
        }
        for (index, name) in names(self.0).iter().enumerate() {
            let (y, stroke) = (legend + LEGEND_LINE * index as f64, stroke(index));
            writeln!(f, r#"<path d="M{MARGIN} {y}h30" {stroke}/>"#)?;
            writeln!(f, r#"<text x="{}" y="{y}" dy="4">{}</text>"#, MARGIN + 38.0, Escaped(name))?;
        }
        writeln!(f, "</svg>")
    }
}

fn stroke(run: usize) -> String {
    let (colour, dash) = (COLOURS[run % COLOURS.len()], 3 * (run / COLOURS.len()));
    format!(r#"fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dash}""#)
}

impl Panel {
    fn draw(&self, runs: &[Run], f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const TICKS: u32 = 4;
        let [width, height] = PANEL;
        let scale = |value: f64| if self.is_logarithmic { value.max(1e-6).ln() } else { value };
        let values = || runs.iter().flat_map(|run| (self.curve)(run).values().copied().map(scale));
        let low = if self.is_logarithmic { values().fold(f64::MAX, f64::min) } else { 0.0 };
        let span = (values().fold(low, f64::max) - low).max(0.01);
        let ends = runs.iter().filter_map(|run| (self.curve)(run).keys().next_back());
        let last = ends.max().map_or(1, |&last| last.max(1)) as f64;
        writeln!(f, r#"<text y="-10" font-weight="bold">{}</text>"#, self.title)?;
        writeln!(
            f,
            r#"<text x="{width}" y="{height}" dy="36" text-anchor="end">iteration</text>"#
        )?;
        for share in (0..=TICKS).map(|tick| f64::from(tick) / f64::from(TICKS)) {
            let (x, y, value) = (share * width, (1.0 - share) * height, low + share * span);
            let label = match self.is_logarithmic {
                true => format!("{:.2}", value.exp()),
                false => format!("{:.1}%", 100.0 * value),
            };
            writeln!(f, r##"<path d="M0 {y}H{width}M{x} 0V{height}" stroke="#ddd"/>"##)?;
            writeln!(f, r#"<text x="-6" y="{y}" dy="4" text-anchor="end">{label}</text>"#)?;
            writeln!(
                f,
                r#"<text x="{x}" y="{height}" dy="18" text-anchor="middle">{:.0}</text>"#,
                share * last
            )?;
        }
        for (index, curve) in runs.iter().map(self.curve).enumerate() {
            let points = curve.iter().rev().step_by(curve.len().div_ceil(MAX_POINTS).max(1));
            let point = |(&iteration, &value): (&u64, &f64)| {
                let y = height * (1.0 - (scale(value) - low) / span);
                format!("{:.1},{y:.1} ", width * iteration as f64 / last)
            };
            let points: String = points.map(point).collect();
            // A lone point shows as a dot.
            let points = points.repeat(if curve.len() == 1 { 2 } else { 1 });
            writeln!(
                f,
                r#"<polyline points="{points}" stroke-linecap="round" {}/>"#,
                stroke(index)
            )?;
        }
        Ok(())
    }
}
