//! Renders an evaluation as one HTML page that needs no other file and runs no script.

mod classes;
mod confusion;
mod gallery;

use crate::eval::Summary;
use crate::eval::coco::Figure;
use crate::eval::mistakes::Mistakes;
use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;

/// The Content-Security-Policy: the page can fetch and run nothing, whatever a class name holds.
const POLICY: &str = "default-src 'none'; img-src data:; style-src 'unsafe-inline'";

/// The contents of the report. Its `Display` implementation writes the HTML.
pub struct Page<'a> {
    pub title: &'a str,
    pub subtitle: &'a str,
    pub names: &'a [String],
    pub summary: &'a Summary,
    pub coco: Option<&'a [Figure; 12]>,
    pub mistakes: &'a Mistakes,
    /// The path of each image in `mistakes.worst`.
    pub worst_paths: &'a [PathBuf],
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (title, subtitle, style) =
            (Escaped(self.title), Escaped(self.subtitle), include_str!("style.css"));
        writeln!(f, "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">")?;
        writeln!(f, "<meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">")?;
        writeln!(f, "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">")?;
        writeln!(f, "<title>{title}</title>\n<style>\n{style}</style>\n</head>\n<body>")?;
        writeln!(f, "<h1>{title}</h1>\n<p class=\"note\">{subtitle}</p>")?;
        self.write_headline(f)?;
        self.write_coco_table(f)?;
        self.write_curves(f)?;
        self.write_class_table(f)?;
        self.write_confusion_matrix(f)?;
        self.write_gallery(f)?;
        writeln!(f, "</body>\n</html>")
    }
}

impl Page<'_> {
    fn write_headline(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (summary, totals) = (self.summary, self.summary.totals());
        let (iou, score) = (summary.settings.iou_threshold, summary.settings.score_threshold);
        writeln!(f, "<div class=\"tiles\">")?;
        write_tile(f, summary.mean_average_precision(), &format!("mAP at IoU {iou:.2}"))?;
        summary.map50_95.map_or(Ok(()), |mean| write_tile(f, mean, "mAP50-95"))?;
        let present = summary.present_classes();
        if present < self.names.len() {
            write_tile(
                f,
                summary.mean_over_present_classes(),
                &format!("over the {present} classes present"),
            )?;
        }
        for (share, name) in
            [(totals.precision(), "precision"), (totals.recall(), "recall"), (totals.f1(), "F1")]
        {
            write_tile(f, f64::from(share), &format!("{name} at score {score:.2}"))?;
        }
        writeln!(f, "</div>")
    }

    fn write_coco_table(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(figures) = self.coco else { return Ok(()) };
        write!(f, "<h2>COCO's figures</h2>\n<div class=\"wide\"><table>\n<tr>")?;
        figures.iter().try_for_each(|figure| write!(f, "<th>{}</th>", figure.name))?;
        write!(f, "</tr>\n<tr>")?;
        let shares = figures.iter().map(|figure| Percent(figure.value.unwrap_or(f64::NAN)));
        shares.into_iter().try_for_each(|share| write!(f, "<td>{share}</td>"))?;
        writeln!(f, "</tr>\n</table></div>")
    }
}

fn write_tile(f: &mut Formatter<'_>, share: f64, caption: &str) -> fmt::Result {
    writeln!(f, "<div><b>{}</b>{caption}</div>", Percent(share))
}

/// Displays text with HTML escaping, for an element or a quoted attribute.
#[derive(Clone, Copy)]
pub(super) struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(character)),
            _ => write!(f, "{character}"),
        })
    }
}

/// Displays a ratio as a percentage, or NaN as a dash.
struct Percent(f64);

impl Display for Percent {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0.is_nan() { write!(f, "–") } else { write!(f, "{:.1}%", self.0 * 100.0) }
    }
}
