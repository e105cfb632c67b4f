//! Checks that a built model computes what the checkpoint's modules do, and pairs their tensors.

use super::conv::Conv;
use super::modules::{self, attribute, flag, unsupported};
use super::network::Network;
use crate::error::{Error, Result};
use crate::format::pickle::Value;
use crate::format::pytorch::{self, Module};
use crate::format::text::quote;
use crate::model::{Convolution, Model, NodeId, NodeKind, Shift, Tensor};
use crate::ops::{Attention, Param};
use std::collections::{HashMap, HashSet};

/// Where the values of a model's tensor come from.
#[derive(Debug)]
pub enum Origin {
    File(pytorch::Tensor),
    /// A part of a batch norm that does nothing, in place of one that was folded into its filters.
    Constant(f32),
}

/// The origin of each stored tensor of `model`, in order.
pub fn origins(model: &Model, network: &Network<'_>, root: &Module<'_>) -> Result<Vec<Origin>> {
    let mut verifier = Verifier::new(model, network);
    for (id, node) in model.nodes.iter().enumerate() {
        if let NodeKind::Convolution(convolution) = &node.kind {
            verifier.check_convolution(id, convolution, network)?;
        }
    }
    verifier.check_all_used(root, network)?;
    verifier.check_sums_and_attention(network)?;
    verifier.origins.sort_by_key(|&(index, _)| index);
    Ok(verifier.origins.into_iter().map(|(_, origin)| origin).collect())
}

struct Verifier<'m> {
    model: &'m Model,
    /// The index of the tensor at each offset of the model's parameters.
    tensors: HashMap<usize, usize>,
    /// Every module of the layers, by the name that the model's tensors give it.
    modules: HashMap<String, &'m Module<'m>>,
    /// The node of each convolution, by the checkpoint's name for its block.
    nodes: HashMap<&'m str, NodeId>,
    /// The checkpoint's names of the tensors that have been paired.
    used: HashSet<String>,
    origins: Vec<(usize, Origin)>,
}

impl<'m> Verifier<'m> {
    fn new(model: &'m Model, network: &Network<'m>) -> Self {
        let tensors = model.parameters.tensors.iter().enumerate();
        let tensors = tensors.map(|(index, tensor)| (tensor.param.offset, index)).collect();
        let modules = network.layers.iter().flat_map(|layer| {
            layer.module.descendants().into_iter().map(|module| {
                (format!("{}{}", layer.section, &module.name[layer.module.name.len()..]), module)
            })
        });
        let (nodes, used, origins) = Default::default();
        Self { model, tensors, modules: modules.collect(), nodes, used, origins }
    }

    fn tensor(&self, param: Param) -> (usize, &'m Tensor) {
        let index = self.tensors[&param.offset];
        (index, &self.model.parameters.tensors[index])
    }

    fn check_convolution(
        &mut self,
        id: NodeId,
        node: &Convolution,
        network: &Network<'_>,
    ) -> Result<()> {
        let (_, filters) = self.tensor(node.filter.weights);
        let name = &filters.name;
        let name =
            name.strip_suffix(".conv.weight").or(name.strip_suffix(".weight")).unwrap_or(name);
        let Some(&block) = self.modules.get(name) else {
            let layer =
                &network.layers[network.layers.partition_point(|l| l.section < filters.layer)];
            let (_, path) = name.split_once('.').unwrap_or_default();
            return Err(unsupported(layer.module, format!("has no `{path}`")));
        };
        let (found, built) = (Conv::read(block)?, Conv::of_node(node));
        // A batch norm is missing from the file if it was folded in, and then any epsilon will do.
        let found = Conv { epsilon: found.epsilon.or(built.epsilon), ..found };
        if let Some(difference) = found.difference(&built) {
            return Err(unsupported(block, format!("has {difference}")));
        }
        self.nodes.insert(&block.name, id);
        let plain = block.child("conv").unwrap_or(block);
        self.pair(node.filter.weights, plain, "weight")?;
        match (node.shift, block.child("bn")) {
            (Shift::Norm(norm), Some(module)) => {
                self.pair(norm.biases, module, "bias")?;
                self.pair(norm.scales, module, "weight")?;
                self.pair(norm.rolling_means, module, "running_mean")?;
                self.pair(norm.rolling_variances, module, "running_var")
            }
            (Shift::Norm(norm), None) => {
                self.fill(norm.scales, 1.0);
                self.fill(norm.rolling_means, 0.0);
                self.fill(norm.rolling_variances, 1.0 - norm.epsilon);
                self.pair(norm.biases, plain, "bias")
            }
            (Shift::Bias(biases), _) => self.pair(biases, plain, "bias"),
            (Shift::None, _) => Ok(()),
        }
    }

    fn pair(&mut self, param: Param, module: &Module<'_>, key: &str) -> Result<()> {
        let ((index, tensor), found) = (self.tensor(param), modules::tensor(module, key)?);
        let shape = match found.shape[..] {
            [length] => Some([length, 1, 1]),
            [filters, channels, down, across] => Some([filters, channels, down * across]),
            _ => None,
        };
        if shape != Some(tensor.shape) {
            let fault = format!("has a `{key}` of {:?}, which does not fit its input", found.shape);
            return Err(unsupported(module, fault));
        }
        self.used.insert(format!("{}.{key}", module.name));
        self.origins.push((index, Origin::File(found.clone())));
        Ok(())
    }

    fn fill(&mut self, param: Param, value: f32) {
        self.origins.push((self.tensor(param).0, Origin::Constant(value)));
    }

    fn check_all_used(&mut self, root: &Module<'_>, network: &Network<'_>) -> Result<()> {
        // These went into the keys of the head's section.
        if let Some(head) = network.layers.last().map(|layer| &layer.module.name) {
            let keys = ["dfl.conv.weight", "anchors", "anchor_grid"];
            self.used.extend(keys.map(|key| format!("{head}.{key}")));
        }
        let is_unused =
            |name: &String| !self.used.contains(name) && !name.ends_with(".num_batches_tracked");
        let Some(name) = root.named_tensors().into_iter().map(|(name, _)| name).find(is_unused)
        else {
            return Ok(());
        };
        Err(Error::new(format!("the tensor {} has no place in its block", quote(&name)))
            .remedy("use a model whose blocks have no added parts"))
    }

    fn check_sums_and_attention(&self, network: &Network<'_>) -> Result<()> {
        // A residual sum, or attention, by the node that it reads first.
        let readers: HashMap<NodeId, &NodeKind> = (self.model.nodes.iter())
            .filter(|node| matches!(node.kind, NodeKind::Sum { .. } | NodeKind::Attention(_)))
            .map(|node| (node.inputs[0], &node.kind))
            .collect();
        for module in network.layers.iter().flat_map(|layer| layer.module.descendants()) {
            let after = |path: &str| {
                let node = self.nodes.get(&*format!("{}.{path}", module.name))?;
                readers.get(node).copied()
            };
            match module.class {
                "Bottleneck" | "SPPF" => check_sum(module, after("cv2"))?,
                "PSABlock" => check_sum(module, after("ffn.1"))?,
                "Attention" => check_attention(module, after("qkv"))?,
                _ => {}
            }
        }
        Ok(())
    }
}

fn check_sum(module: &Module<'_>, built: Option<&NodeKind>) -> Result<()> {
    let (found, built) = (flag(module, "add")?, matches!(built, Some(NodeKind::Sum { .. })));
    if found != built {
        let [found, built] = [found, built].map(u8::from);
        return Err(unsupported(module, format!("has residual={found}, not {built}")));
    }
    Ok(())
}

fn check_attention(module: &Module<'_>, built: Option<&NodeKind>) -> Result<()> {
    let Some(&NodeKind::Attention(Attention { heads, key_width, value_width })) = built else {
        return Err(unsupported(module, "has no place in its block"));
    };
    let (heads, key_width, value_width) = (heads as f64, key_width as f64, value_width as f64);
    let scale = key_width.sqrt().recip();
    for (name, built) in
        [("num_heads", heads), ("key_dim", key_width), ("head_dim", value_width), ("scale", scale)]
    {
        let found = attribute(module, name, Value::number)?;
        if !(0.999_999..1.000_001).contains(&(found / built)) {
            return Err(unsupported(module, format!("has {name}={found:.4}, not {built:.4}")));
        }
    }
    Ok(())
}
