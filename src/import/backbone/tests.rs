use super::*;
use crate::format::training_keys::TrainingProblems;
use crate::model::NodeKind;
use serde_json::{Value, json};

fn backbone(json: Value) -> Result<Backbone> {
    let config = Config { path: "nowhere/config.json".into(), json };
    Backbone::of_config(&config, Size::new(64, 96), 3)
}

fn of_timm(name: &str) -> Model {
    backbone(json!({"architecture": name})).unwrap().model
}

fn swin_config() -> Value {
    json!({"model_type": "swin", "embed_dim": 96, "depths": [2, 2, 6, 2], "mlp_ratio": 4.0,
        "num_heads": [3, 6, 12, 24], "window_size": 7, "drop_path_rate": 0.1})
}

/// The neck and the head are the last 18 layers.
fn last_stage(model: &Model) -> usize {
    model.layers.len() - 19
}

fn parameters(model: &Model) -> usize {
    let tensors = model.parameters.tensors.iter().filter(|tensor| tensor.role.is_trainable());
    tensors.filter(|tensor| tensor.layer <= last_stage(model)).map(|tensor| tensor.param.len).sum()
}

/// The counts are timm's, which include a classifier of 1000 classes.
#[test]
fn backbones_have_the_published_numbers_of_parameters() {
    let linear = |inputs: usize, outputs: usize| (inputs + 1) * outputs;
    for (name, published) in [
        ("resnet18", 11_689_512),
        ("resnet34", 21_797_672),
        ("resnet50", 25_557_032),
        ("resnet101", 44_549_160),
        ("resnet152", 60_192_808),
        ("mobilenetv3_small_100", 2_542_856),
        ("mobilenetv3_large_100", 5_483_032),
        ("convnext_tiny", 28_589_128),
        ("convnext_small", 50_223_688),
        ("convnext_base", 88_591_464),
        ("convnext_large", 197_767_336),
        ("swin_tiny_patch4_window7_224", 28_288_354),
        ("swin_small_patch4_window7_224", 49_606_258),
        ("swin_base_patch4_window7_224", 87_768_224),
        ("swin_base_patch4_window12_384", 87_903_584),
        ("swin_large_patch4_window7_224", 196_532_476),
    ] {
        let model = of_timm(name);
        let channels = model.layers[last_stage(&model)].output.channels;
        let classifier = match name {
            "mobilenetv3_small_100" => linear(channels, 1024) + linear(1024, 1000),
            "mobilenetv3_large_100" => linear(channels, 1280) + linear(1280, 1000),
            _ if name.starts_with("resnet") => linear(channels, 1000),
            _ => 2 * channels + linear(channels, 1000),
        };
        assert_eq!(parameters(&model) + classifier, published, "{name}");
        let grids = model.grids(model.layers.len() - 1).levels;
        assert_eq!(grids, [8, 16, 32].map(|stride| Size::new(64 / stride, 96 / stride)), "{name}");
        assert_eq!((model.warnings, model.training), (vec![], TrainingProblems::default()));
    }
}

#[test]
fn the_sizes_of_transformers_give_the_networks_that_timm_names() {
    let resnet = json!({"model_type": "resnet", "embedding_size": 64, "depths": [3, 4, 6, 3],
        "hidden_sizes": [256, 512, 1024, 2048], "layer_type": "bottleneck"});
    let convnext = json!({"model_type": "convnext", "depths": [3, 3, 9, 3],
        "hidden_sizes": [96, 192, 384, 768]});
    for (config, name) in [
        (resnet, "resnet50"),
        (convnext, "convnext_tiny"),
        (swin_config(), "swin_tiny_patch4_window7_224"),
    ] {
        let ours = backbone(config).unwrap();
        assert_eq!(ours.model.parameters, of_timm(name).parameters);
        assert_eq!(ours.cfg.contains("roll_first=0"), name.starts_with("swin"));
    }
}

#[test]
fn stochastic_depth_rises_evenly_over_all_stages() {
    let model = backbone(swin_config()).unwrap().model;
    let rates = model.nodes.iter().filter_map(|node| match node.kind {
        NodeKind::DropPath(drop) => Some(drop.probability),
        _ => None,
    });
    // The first block drops nothing, and each other has two branches.
    let expected = (1..12_u8).flat_map(|block| [0.1 * f32::from(block) / 11.0; 2]);
    assert_eq!(rates.clone().count(), 22);
    assert!(rates.zip(expected).all(|(rate, expected)| (rate - expected).abs() < 1e-4));
}

#[test]
fn the_backbone_learns_more_slowly_than_the_new_layers() {
    for name in ["resnet18", "mobilenetv3_small_100", "swin_tiny_patch4_window7_224"] {
        let model = of_timm(name);
        let (backbone, new) = model.layers.split_at(last_stage(&model) + 1);
        assert!(backbone.iter().all(|layer| (0.01..=0.5).contains(&layer.control.rate)), "{name}");
        assert!(new.iter().all(|layer| layer.control.rate == 1.0), "{name}");
    }
}

#[test]
fn the_stem_normalises_as_the_config_says() {
    let statistics = json!({"mean": [0, 0, 0], "std": [1, 1, 0.5]});
    let config = json!({"architecture": "resnet18", "pretrained_cfg": statistics});
    assert!(backbone(config).unwrap().cfg.contains("\nmean=0,0,0\nstd=1,1,0.5\n"));
}

#[test]
fn the_arguments_that_timm_saves_by_itself_change_nothing() {
    let saved =
        json!({"in_chans": 3, "num_classes": 7, "global_pool": "avg", "img_size": [224, 224]});
    let [with, without] = [saved, Value::Null]
        .map(|arguments| backbone(json!({"architecture": "resnet18", "model_args": arguments})));
    assert_eq!(with.unwrap().cfg, without.unwrap().cfg);
}

#[test]
fn what_would_compute_something_else_is_refused() {
    let swin = |key: &str, value: Value| {
        let mut config = swin_config();
        config[key] = value;
        config
    };
    for (config, message) in [
        (json!([]), "names no architecture"),
        (json!({"architecture": "resnet50d"}), "`resnet50d` is not supported; use timm's"),
        (json!({"architecture": "tf_mobilenetv3_small_100"}), "is not supported"),
        (json!({"architecture": "swin_tiny_patch4_window99_224"}), "size=99 is out of range"),
        (json!({"architecture": "resnet18", "model_args": {"act_layer": "gelu"}}), "act_layer"),
        (json!({"architecture": "resnet18", "model_args": {"in_chans": 1}}), "in_chans"),
        (json!({"architecture": "resnet18", "pretrained_cfg": {"mean": [0.5]}}), "mean is `[0.5]`"),
        (json!({"model_type": "swinv2"}), "`swinv2` is not supported"),
        (json!({"model_type": "resnet", "downsample_in_bottleneck": true}), "is `true`"),
        (swin("use_absolute_embeddings", json!(true)), "use_absolute_embeddings"),
        (swin("mlp_ratio", json!(2)), "mlp_ratio is `2`"),
        (swin("num_channels", json!(1)), "num_channels"),
        (swin("depths", json!([2, 2, 6])), "depths is `[2,2,6]`"),
        (swin("depths", json!([2, 2, 6, 0])), "depths"),
        (swin("depths", json!([2, 2, 999_999, 2])), "repeats=999999 is out of range"),
        (swin("embed_dim", json!(u64::MAX)), "embed_dim"),
        (swin("embed_dim", Value::Null), "has no embed_dim"),
        (swin("num_heads", json!([5, 6, 12, 24])), "5 heads cannot share 96 channels"),
        (swin("drop_path_rate", json!(1e300)), "drop_path"),
    ] {
        let error = backbone(config).unwrap_err().to_string();
        assert!(error.starts_with("nowhere/config.json: ") && error.contains("; "), "{error}");
        assert!(error.contains(message), "{error}");
    }
}
