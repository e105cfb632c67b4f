//! Backbones from safetensors: importing a folder, and training from it.

use crate::project::Project;
use safetensors::tensor::{Dtype, TensorView};
use serde_json::json;
use std::collections::BTreeMap;

/// Each tensor's shape, and the value of all its elements.
type Tensors = BTreeMap<String, (Vec<usize>, f32)>;

const QUERY: &str = "swin.encoder.layers.0.blocks.0.attention.self.query";
const WIDTH: usize = 4;

/// A classifier as transformers saves it, with one block in each stage, and windows of 2.
pub fn swin() -> Tensors {
    let mut tensors = Tensors::new();
    let mut module = |name: &str, shape: &[usize], value: f32| {
        tensors.insert(format!("swin.{name}.weight"), (shape.to_vec(), value));
        if !name.ends_with("reduction") {
            tensors.insert(format!("swin.{name}.bias"), (vec![shape[0]], -value));
        }
    };
    module("embeddings.patch_embeddings.projection", &[WIDTH, 3, 4, 4], 0.5);
    module("embeddings.norm", &[WIDTH], 0.5);
    module("layernorm", &[8 * WIDTH], 9.0);
    for (stage, c) in (0..4).map(|stage| (stage, WIDTH << stage)) {
        for (name, shape, value) in [
            ("blocks.0.layernorm_before", &[c][..], 0.5),
            ("blocks.0.attention.self.query", &[c, c], 0.01),
            ("blocks.0.attention.self.key", &[c, c], 0.02),
            ("blocks.0.attention.self.value", &[c, c], 0.03),
            ("blocks.0.attention.output.dense", &[c, c], 0.5),
            ("blocks.0.layernorm_after", &[c], 0.5),
            ("blocks.0.intermediate.dense", &[4 * c, c], 0.5),
            ("blocks.0.output.dense", &[c, 4 * c], 0.5),
            ("downsample.norm", &[4 * c], 0.5),
            ("downsample.reduction", &[2 * c, 4 * c], 0.5),
        ] {
            if stage < 3 || name.starts_with("blocks") {
                module(&format!("encoder.layers.{stage}.{name}"), shape, value);
            }
        }
    }
    for stage in 0..4 {
        let name = format!("swin.encoder.layers.{stage}.blocks.0.attention.self.relative_position");
        tensors.insert(format!("{name}_bias_table"), (vec![9, 1], 0.04));
        tensors.insert(format!("{name}_index"), (vec![4, 4], 9.0));
    }
    tensors.insert("classifier.bias".to_owned(), (vec![1000], 9.0));
    tensors
}

pub fn project(tensors: &Tensors) -> Project {
    let project = Project::empty();
    let config = json!({"model_type": "swin", "embed_dim": WIDTH, "depths": [1, 1, 1, 1],
        "num_heads": [1, 1, 1, 1], "window_size": 2, "drop_path_rate": 0.1});
    project.write("swin.v1/config.json", config.to_string());
    let bytes =
        |(shape, value): &(Vec<usize>, f32)| value.to_le_bytes().repeat(shape.iter().product());
    let data: Vec<_> = tensors.values().map(bytes).collect();
    let views = tensors.iter().zip(&data).map(|((name, (shape, _)), data)| {
        (name, TensorView::new(Dtype::F32, shape.clone(), data).unwrap())
    });
    project.write("swin.v1/model.safetensors", safetensors::serialize(views, None).unwrap());
    project
}

/// Each run of equal values in a `.weights` file, with its length.
fn runs(weights: &[u8]) -> Vec<(f32, usize)> {
    let values: Vec<_> =
        weights[20..].as_chunks().0.iter().map(|&x| f32::from_le_bytes(x)).collect();
    values.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect()
}

#[test]
fn a_folder_becomes_a_cfg_and_the_weights_of_its_backbone() {
    let project = project(&swin());
    let run = project.succeed("import swin.v1/ -size 64x32");
    assert!(run.stdout.contains("23 layers at 64 x 32"), "{}", run.stdout);
    let runs = runs(&project.read("swin.v1.weights"));
    // The first attention: its biases, its weights and its table.
    let attention =
        [(-0.01, 4), (-0.02, 4), (-0.03, 4), (0.01, 16), (0.02, 16), (0.03, 16), (0.04, 9)];
    assert_eq!(runs[6..13], attention);
    let of_backbone = swin().into_values().filter(|(_, value)| value.abs() != 9.0);
    let floats: usize = of_backbone.map(|(shape, _)| shape.iter().product::<usize>()).sum();
    assert_eq!(runs.iter().map(|run| run.1).sum::<usize>(), floats);

    assert!(project.fail("import swin.v1").stderr.contains("-overwrite"));
    project.succeed("import swin.v1/model.safetensors -size 64x32");
    assert_eq!(project.read("model.weights"), project.read("swin.v1.weights"));
}

#[test]
fn training_starts_alike_from_the_folder_its_file_and_its_import() {
    let project = project(&swin());
    project.succeed("import swin.v1 -size 64");
    let edits = [
        ("classes=80", "classes=1"),
        ("batch=8", "batch=2"),
        ("\nepochs=100", "\nepochs=1"),
        ("freeze=0", "freeze=2"),
    ];
    let cfg =
        edits.iter().fold(project.text("swin.v1.cfg"), |cfg, (old, new)| cfg.replace(old, new));
    project.write("net.cfg", cfg);
    for name in ["a", "b"] {
        project.write(
            &format!("{name}.ppm"),
            super::squares::picture(4, 4, &[((1, 1), [9, 99, 199])]),
        );
        project.write(&format!("{name}.txt"), "0 0.4 0.4 0.3 0.3\n");
    }
    project.write("list.txt", "a.ppm\nb.ppm\n");
    project.write("net.names", "square\n");
    let trained = ["swin.v1", "swin.v1/model.safetensors", "swin.v1.weights"].map(|start| {
        project.write("net.data", "train=list.txt\nnames=net.names\nbackup=out\n");
        let run = project.succeed(&format!("detector train net.data net.cfg {start} -seed 1"));
        assert!(run.stdout.contains("start anew: all from 5 on"), "{}", run.stdout);
        let weights = project.read("out/net_final.weights");
        std::fs::remove_dir_all(project.path("out")).unwrap();
        weights
    });
    assert!(trained[0] == trained[1] && trained[0] == trained[2]);
    assert_eq!(runs(&trained[0])[..13], runs(&project.read("swin.v1.weights"))[..13]);

    // Attention has tensors of shapes that no convolution has.
    project.write("net.weights", &trained[0]);
    project.succeed("export net.cfg net.weights whole.safetensors");
    project.succeed("import whole.safetensors");
    assert!(project.read("whole.weights") == trained[0]);

    let error = project.fail("export net.cfg swin.v1 net.onnx").stderr;
    assert!(error.contains("only a backbone") && error.contains("train"), "{error}");
}

#[test]
fn a_file_that_does_not_fit_its_config_is_refused_and_nothing_is_written() {
    let (weight, extra) = (format!("{QUERY}.weight"), QUERY.replace("blocks.0", "blocks.1"));
    for (name, tensor, message) in [
        (&weight, None, "it has nothing for 1.layers.0.blocks.0.attn.qkv.weight"),
        (&weight, Some((vec![2, 8], 0.5)), "query.weight in the shape `[2, 8]`"),
        (&weight, Some((vec![4, 4], f32::NAN)), "has NaN or infinity"),
        (&extra, Some((vec![4], 0.5)), "not used, such as `swin.encoder.layers.0.blocks.1."),
    ] {
        let mut tensors = swin();
        tensors.remove(name);
        tensors.extend(tensor.map(|tensor| (name.clone(), tensor)));
        let project = project(&tensors);
        let error = project.fail("import swin.v1").stderr;
        assert!(error.contains(message) && error.contains("; download"), "{error}");
        assert!(!project.path("swin.v1.cfg").exists() && !project.path("swin.v1.weights").exists());
    }
}

#[test]
fn a_folder_that_is_not_whole_is_refused() {
    let project = project(&swin());
    let refusal = || project.fail("import swin.v1").stderr;
    project.write("swin.v1/config.json", "{");
    assert!(refusal().contains("config.json: this is not JSON"));
    std::fs::remove_file(project.path("swin.v1/config.json")).unwrap();
    assert!(refusal().contains("download the model's whole folder again"));
    project
        .write("swin.v1/model.safetensors", &project.read("swin.v1/model.safetensors")[..20_000]);
    assert!(refusal().contains("bytes of values, and not"));
    std::fs::remove_file(project.path("swin.v1/model.safetensors")).unwrap();
    assert!(refusal().contains("it has no model.safetensors"));
}

#[test]
fn a_changed_cfg_loads_the_stages_that_it_keeps() {
    let project = project(&swin());
    let write = |layers: &str| {
        project.write("net.cfg", format!("[net] width=32 height=32 {layers}").replace(' ', "\n"));
    };
    let words = "partial net.cfg swin.v1 out.weights 1";
    write("channels=3 [conv] filters=4");
    assert!(project.fail(words).stderr.contains("net.cfg has no backbone"));
    let grey = "channels=1 [stem] backbone=swin filters=4 [swin] filters=4 size=3";
    write(grey);
    assert!(project.fail(words).stderr.contains("dontload=1"));
    write(&format!("{grey} dontload=1"));
    assert!(project.succeed(words).stderr.contains("that are not used"));
    // A grey filter is the sum of the three colours' filters.
    assert_eq!(runs(&project.read("out.weights"))[1], (1.5, WIDTH * 16));
}
