//! `models`: lists the published models that are known by name.

use crate::download::catalog::{BACKBONES, DETECTORS, Published};
use crate::download::megabytes;
use crate::os::outln;

pub fn run() {
    outln!("Detectors, for -weights NAME or in the place of a weights file:\n");
    print_table(&DETECTORS, "COCO mAP50");
    outln!("\nBackbones, for `detector init FOLDER -backbone NAME`:\n");
    print_table(&BACKBONES, "ImageNet top-1");
    outln!(
        "\nOther sizes of these families are named alike; docs/cfg.md lists them.\n\
         The weights of YOLOv5, v8, 11 and 26 are under AGPL-3.0: give the .pt file, or its address."
    );
}

fn print_table(models: &[Published], measure: &str) {
    let width = models.iter().map(|model| model.name.len()).max().unwrap_or(0);
    let row = |[name, size, accuracy, licence, source]: [&str; 5]| {
        outln!("  {name:width$}  {size:>8}  {accuracy:14}  {licence:13}  {source}");
    };
    row(["Name", "Size", measure, "Licence", "Source"]);
    for &Published { name, bytes, accuracy: (percent, side), licence, source, .. } in models {
        row([name, &megabytes(bytes), &format!("{percent}% at {side}"), licence, source]);
    }
}
