//! Exports a network as safetensors, or to ONNX: `images` in, and decoded boxes out.

mod distance_nms;
mod model_file;
mod nodes;
mod outputs;
mod window_attention;

pub use model_file::write_model_file;

use crate::detect::{DetectionSettings, Nms};
use crate::error::{Error, Result};
use crate::model::{Model, NodeKind};
use crate::onnx::{Builder, Value, proto};
use outputs::Slots;
use prost::Message;

/// Opset 13 is old enough for most runtimes, and is the first with a softmax along one axis.
const OPSET: i64 = 13;
const IR_VERSION: i64 = 7;
/// The version of the model's interface: its inputs, outputs and metadata.
const MODEL_VERSION: i64 = 1;

#[derive(Clone, Copy, Debug)]
pub struct ExportOptions {
    /// The output and the metadata are as Ultralytics writes them.
    pub as_ultralytics: bool,
    /// The model selects its detections itself, with these two thresholds.
    pub with_nms: bool,
    pub threshold: f32,
    pub nms: Option<f32>,
}

impl ExportOptions {
    /// How the model selects detections, if it does. In Ultralytics' layout, a head that needs no
    /// NMS always gives its best rows.
    fn selection(&self, model: &Model) -> Option<DetectionSettings> {
        let threshold = if self.with_nms { self.threshold } else { 0.0 };
        let settings = DetectionSettings::new(model, threshold, self.nms);
        (self.with_nms || self.as_ultralytics && matches!(settings.nms, Nms::Off))
            .then_some(settings)
    }

    /// Ultralytics ignores `imgsz` in a model whose batch size is free, and feeds it 640 × 640.
    fn batch(&self) -> Option<i64> {
        self.as_ultralytics.then_some(1)
    }
}

/// Returns the ONNX file's bytes. `parameters` holds all weights, and `names` the class names.
pub fn onnx(
    model: &Model,
    parameters: &[f32],
    names: &[String],
    options: &ExportOptions,
) -> Result<Vec<u8>> {
    let classes = model.detector()?.classes;
    let mut builder = Builder::default();
    let (mut values, mut boxes, mut scores) = (vec![Value::named("images")], vec![], vec![]);
    for node in &model.nodes[1..] {
        if node.is_training_only {
            values.push(Value::named(""));
            continue;
        }
        builder.enter_layer(node.layer);
        let inputs = node.inputs.iter().map(|&id| (values[id].clone(), model.nodes[id].output));
        let inputs: Vec<_> = inputs.collect();
        if let NodeKind::Head(objective) = &node.kind {
            let levels: Vec<_> = inputs.iter().map(|(value, _)| value.clone()).collect();
            let decoded = objective.onnx(&mut builder, &model.grids(node.layer), &levels);
            let [head_boxes, head_scores] = decoded;
            boxes.push(head_boxes);
            scores.push(head_scores);
        }
        values.push(nodes::emit(&mut builder, &node.kind, &inputs, parameters));
    }
    let (input, slots) =
        (model.net.input, Slots { boxes, scores, count: model.most_boxes(), classes });
    let outputs = outputs::emit(&mut builder, model, &slots, options);
    let mut graph = builder.finish();
    graph.name = model.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    graph.input = vec![proto::ValueInfo::batch_of(
        "images",
        options.batch(),
        &[input.channels, input.height, input.width],
    )];
    graph.output = outputs;
    let file = proto::Model {
        ir_version: IR_VERSION,
        producer_name: env!("CARGO_PKG_NAME").to_owned(),
        producer_version: env!("CARGO_PKG_VERSION").to_owned(),
        model_version: MODEL_VERSION,
        graph: Some(graph),
        opset_import: vec![proto::OperatorSet { version: OPSET }],
        metadata_props: match options.as_ultralytics {
            true => ultralytics_metadata(model, names, options),
            false => metadata(model, names)?,
        },
    };
    if file.encoded_len() > i32::MAX as usize {
        let error = Error::new("this network is past the 2 GiB that an ONNX file can hold");
        return Err(error.in_file(&model.path).remedy("export a smaller one"));
    }
    Ok(file.encode_to_vec())
}

/// What a program must know to prepare images and to choose among the boxes as we do.
fn metadata(model: &Model, names: &[String]) -> Result<Vec<proto::Entry>> {
    let (net, selection) = (&model.net, model.detector()?.selection);
    let with_nms = selection.filter(|options| options.needs_nms);
    let entries = [
        ("names", Some(serde_json::json!(names).to_string())),
        ("letter_box", Some(u8::from(net.letter_box).to_string())),
        ("model_version", Some(MODEL_VERSION.to_string())),
        ("letter_box_fill", net.letter_box_fill.map(|fill| fill.to_string())),
        ("nms", selection.filter(|options| !options.needs_nms).map(|_| "0".to_owned())),
        ("nms_threshold", with_nms.map(|options| options.nms_threshold.to_string())),
        ("max_detections", selection.map(|options| options.max_detections.to_string())),
    ];
    let entry = |(key, value): (&str, _)| Some(proto::Entry { key: key.to_owned(), value: value? });
    Ok(entries.into_iter().filter_map(entry).collect())
}

/// Its values are Python's literals.
fn ultralytics_metadata(
    model: &Model,
    names: &[String],
    options: &ExportOptions,
) -> Vec<proto::Entry> {
    let (input, python) = (model.net.input, |flag| if flag { "True" } else { "False" });
    let levels = model.heads().flat_map(|(layer, _)| model.grids(layer).levels);
    let stride = levels.map(|cells| input.width.div_ceil(cells.width)).max().unwrap_or(1);
    let name = |(class, name)| format!("{class}: {}", serde_json::json!(name));
    let names: Vec<_> = names.iter().enumerate().map(name).collect();
    let entries = [
        ("task", "detect".to_owned()),
        ("stride", stride.to_string()),
        ("batch", "1".to_owned()),
        ("channels", input.channels.to_string()),
        ("imgsz", format!("[{}, {}]", input.height, input.width)),
        ("names", format!("{{{}}}", names.join(", "))),
        ("args", format!("{{'nms': {}, 'dynamic': False}}", python(options.with_nms))),
        ("end2end", python(options.selection(model).is_some()).to_owned()),
    ];
    entries.map(|(key, value)| proto::Entry { key: key.to_owned(), value }).into()
}
