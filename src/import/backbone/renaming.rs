//! What transformers calls the tensors of timm.

/// What a classifier of transformers has before the names of its backbone's tensors.
pub const PREFIXES: [&str; 3] = ["resnet.", "convnext.", "swin."];

/// The tensors that, joined in order, make timm's tensor `name`.
pub fn of_transformers(name: &str) -> Option<Vec<String>> {
    let parts: Vec<_> = name.split('.').collect();
    if let ["layers", stage, "blocks", block, "attn", "qkv", leaf] = parts[..] {
        let name =
            |part| format!("encoder.layers.{stage}.blocks.{block}.attention.self.{part}.{leaf}");
        return Some(["query", "key", "value"].map(name).to_vec());
    }
    Some(vec![swin(&parts).or_else(|| convnext(&parts)).or_else(|| resnet(&parts))?])
}

/// The number before the one that `digits` spell.
fn previous(digits: &str) -> Option<usize> {
    digits.parse::<usize>().ok()?.checked_sub(1)
}

fn resnet(parts: &[&str]) -> Option<String> {
    let (&leaf, module) = parts.split_last()?;
    let module = match *module {
        ["conv1"] => "embedder.embedder.convolution".to_owned(),
        ["bn1"] => "embedder.embedder.normalization".to_owned(),
        [stage, block, ref within @ ..] => {
            let within = match *within {
                ["downsample", "0"] => "shortcut.convolution".to_owned(),
                ["downsample", "1"] => "shortcut.normalization".to_owned(),
                [part] => match part.strip_prefix("conv") {
                    Some(number) => format!("layer.{}.convolution", previous(number)?),
                    None => format!("layer.{}.normalization", previous(part.strip_prefix("bn")?)?),
                },
                _ => return None,
            };
            let stage = previous(stage.strip_prefix("layer")?)?;
            format!("encoder.stages.{stage}.layers.{block}.{within}")
        }
        _ => return None,
    };
    Some(format!("{module}.{leaf}"))
}

fn convnext(parts: &[&str]) -> Option<String> {
    Some(match *parts {
        ["stem", "0", leaf] => format!("embeddings.patch_embeddings.{leaf}"),
        ["stem", "1", leaf] => format!("embeddings.layernorm.{leaf}"),
        ["stages", stage, "downsample", part, leaf] => {
            format!("encoder.stages.{stage}.downsampling_layer.{part}.{leaf}")
        }
        ["stages", stage, "blocks", block, ref within @ ..] => {
            let within = match *within {
                ["conv_dw", leaf] => format!("dwconv.{leaf}"),
                ["norm", leaf] => format!("layernorm.{leaf}"),
                ["mlp", "fc1", leaf] => format!("pwconv1.{leaf}"),
                ["mlp", "fc2", leaf] => format!("pwconv2.{leaf}"),
                ["gamma"] => "layer_scale_parameter".to_owned(),
                _ => return None,
            };
            format!("encoder.stages.{stage}.layers.{block}.{within}")
        }
        _ => return None,
    })
}

fn swin(parts: &[&str]) -> Option<String> {
    let (&leaf, module) = parts.split_last()?;
    let module = match *module {
        ["patch_embed", "proj"] => "embeddings.patch_embeddings.projection".to_owned(),
        ["patch_embed", "norm"] => "embeddings.norm".to_owned(),
        // There, the merging of patches ends the stage before.
        ["layers", stage, "downsample", part] => {
            format!("encoder.layers.{}.downsample.{part}", previous(stage)?)
        }
        ["layers", stage, "blocks", block, ref within @ ..] => {
            let within = match within {
                ["norm1"] => "layernorm_before",
                ["attn"] => "attention.self",
                ["attn", "proj"] => "attention.output.dense",
                ["norm2"] => "layernorm_after",
                ["mlp", "fc1"] => "intermediate.dense",
                ["mlp", "fc2"] => "output.dense",
                _ => return None,
            };
            format!("encoder.layers.{stage}.blocks.{block}.{within}")
        }
        _ => return None,
    };
    Some(format!("{module}.{leaf}"))
}
