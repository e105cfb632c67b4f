//! `detector valid`: result files for the evaluation servers and tools of public data sets.

mod formats;
mod sheets;

use super::{images, model};
use crate::detect::Suppression;
use crate::error::Result;
use crate::eval::Predicted;
use crate::format::class_map;
use crate::loader::Labels;
use crate::os::errln;
use crate::report::bar::Bar;
use crate::report::network;
use formats::{Image, Results};
use std::path::Path;
use std::time::Instant;

const LOWEST_SCORE: f32 = 0.001;
const NMS: f32 = 0.6;

/// `stem` replaces the usual beginning of the files' names.
pub fn run(data: &Path, model: &model::Options, stem: Option<&Path>) -> Result<()> {
    let data = model::read_data(data)?;
    data.check_results()?;
    let graph = model.read_graph_for_images()?;
    let names = model::class_names(&data, &graph)?;
    let dataset = images::open_valid(&data, names.len(), Labels::Ignored, true)?;
    let mut session = model.open(&graph, model.batch_for(dataset.len()))?;
    let mut finder = model.finder(&graph, LOWEST_SCORE)?;
    finder.class_map = data.map.as_deref().map(class_map::read).transpose()?;
    let suppression = Suppression { threshold: model.nms.unwrap_or(NMS), ..finder.suppression };
    let mut results = Results::create(&data, stem, &names)?;

    network::heads(&graph);
    let (start, bar) = (Instant::now(), Bar::new("Detecting", true));
    images::predict_all(
        &mut session,
        &dataset,
        finder.fit,
        &bar,
        &|| false,
        |Predicted { session, slot, image }| {
            if !bar.is_shown() && image.is_multiple_of(4) {
                errln!("{}", image + 4);
            }
            let (path, size) = (dataset.path(image), dataset.size(image));
            let detections = finder.decode(session, slot, size);
            // In pixels, as in Darknet: the distance between centres depends on the unit.
            detections.scale(size);
            detections.suppress(suppression);
            results.add(&Image { path: &path, number: dataset.place(image) + 1, size }, detections)
        },
    )?;
    drop(bar);
    results.finish()?;
    errln!("Total Detection Time: {:.6} Seconds", start.elapsed().as_secs_f64());
    Ok(())
}
