//! Follows the wiring of a checkpoint's layers, and writes them as a cfg.

use super::conv::{self, Conv};
use super::head::Head;
use super::modules::{self, attribute, tensor, unsupported};
use super::sections::{self, Features, Section, Style, joined};
use crate::cfg::shipped::Family;
use crate::error::Result;
use crate::format::pytorch::{Module, Storages};
use crate::geometry::Size;

const MAX_INPUTS: usize = 64;
/// The side of an input is a multiple of this, even if the network would take less.
const LEAST_STRIDE: usize = 32;

pub struct Layer<'m> {
    pub module: &'m Module<'m>,
    /// The index of its section. It is the layer's own, unless a `[route]` had to be put in.
    pub section: usize,
    output: Features,
}

pub struct Network<'m> {
    pub layers: Vec<Layer<'m>>,
    sections: Vec<Section>,
    image: Features,
    style: Style,
}

impl<'m> Network<'m> {
    pub fn read(root: &'m Module<'m>, storages: &Storages) -> Result<Self> {
        let layers = modules::layers(root)?;
        let (head, body) = match layers.split_last() {
            Some((head, body @ [_, ..])) if head.class == "Detect" => (head, body),
            _ => return Err(unsupported(root, "does not lead from layers to a `Detect`")),
        };
        let mut network = Self::starting_with(body[0])?;
        body.iter().try_for_each(|layer| network.add(layer))?;
        let sources = network.sources(head)?;
        let levels: Vec<_> = sources.iter().map(|&source| network.layers[source].output).collect();
        let from = joined(sources.iter().map(|&source| network.layers[source].section), ",");
        let section =
            Head { module: head, storages, from, levels: &levels }.section(network.style)?;
        network.push(head, section, levels[0]);
        Ok(network)
    }

    /// The first convolution tells the image's channels, and the style that most blocks will have.
    fn starting_with(first: &Module<'_>) -> Result<Self> {
        let is_conv = |module: &&Module<'_>| matches!(module.class, "Conv" | "DWConv");
        let block = first.descendants().into_iter().find(is_conv);
        let block = block.ok_or_else(|| unsupported(first, "cannot be the first layer"))?;
        let (conv, weights) =
            (Conv::read(block)?, tensor(modules::child(block, "conv")?, "weight")?);
        let stacked = if first.class == "Focus" { 4 } else { 1 };
        let channels = weights.shape[1].saturating_mul(conv.groups) / stacked;
        let (image, style) = (Features { channels, stride: 1 }, Style::DEFAULT.with(&conv));
        Ok(Self { layers: Vec::new(), sections: Vec::new(), image, style })
    }

    fn add(&mut self, module: &'m Module<'m>) -> Result<()> {
        let input = if self.layers.is_empty() {
            attribute(module, "f", |from| from.int().filter(|&from| from == -1))?;
            self.image
        } else {
            let sources = self.sources(module)?;
            let outputs = || sources.iter().map(|&source| self.layers[source].output);
            let channels = outputs().map(|output| output.channels).fold(0, usize::saturating_add);
            let input = Features { channels, ..self.layers[sources[0]].output };
            if module.class == "Concat" {
                attribute(module, "d", |dimension| dimension.int().filter(|&d| d == 1))?;
                self.push(module, self.route(&sources), input);
                return Ok(());
            } else if sources.len() > 1 {
                return Err(unsupported(module, "has several inputs"));
            } else if sources[0] + 1 != self.layers.len() {
                // A block's section always reads the one before it.
                self.sections.push(self.route(&sources));
            }
            input
        };
        let (section, output) = sections::of_layer(module, input, self.style)?;
        self.push(module, section, output);
        Ok(())
    }

    fn push(&mut self, module: &'m Module<'m>, section: Section, output: Features) {
        self.layers.push(Layer { module, section: self.sections.len(), output });
        self.sections.push(section);
    }

    /// The earlier layers that the next one reads, of which there is at least one.
    fn sources(&self, module: &Module<'_>) -> Result<Vec<usize>> {
        let next = self.layers.len();
        attribute(module, "f", |from| {
            let references = match from.sequence() {
                Some(list) => (1..=MAX_INPUTS).contains(&list.len()).then(|| list.collect())?,
                None => vec![from],
            };
            let resolve = |reference: i64| {
                let layer = if reference < 0 { next as i64 + reference } else { reference };
                usize::try_from(layer).ok().filter(|&layer| layer < next)
            };
            references.into_iter().map(|reference| resolve(reference.int()?)).collect()
        })
    }

    fn route(&self, sources: &[usize]) -> Section {
        let sections = sources.iter().map(|&source| self.layers[source].section);
        let reference =
            |section| if section + 1 == self.sections.len() { -1 } else { section as i64 };
        Section::new("route").key("layers", joined(sections.map(reference), ","))
    }

    /// What the sides of an input must be a multiple of.
    pub fn stride(&self) -> usize {
        self.layers.iter().map(|layer| layer.output.stride).fold(LEAST_STRIDE, usize::max)
    }

    pub fn cfg(&self, size: Size, licence: Option<&str>) -> String {
        let mut text = String::from("# Written by `darknet import`.\n");
        text.extend(licence.map(|licence| format!("# The checkpoint's licence: {licence}\n")));
        text += &self.net_section(size);
        for (index, section) in self.sections.iter().enumerate() {
            text += &format!("\n# Layer {index}\n{section}");
        }
        text
    }

    /// The family's own `[net]`, which has its recipe, with this network's input and style.
    fn net_section(&self, size: Size) -> String {
        let stride = self.stride();
        let values = [
            ("width", size.width),
            ("height", size.height),
            ("channels", self.image.channels),
            ("letter_box_stride", stride),
        ];
        let adapt = |line: &str| match values
            .iter()
            .find(|(key, _)| line.split('=').next() == Some(key))
        {
            Some((key, value)) => format!("{key}={value}\n"),
            None => line.replace(&format!(" of {LEAST_STRIDE}"), &format!(" of {stride}")) + "\n",
        };
        let mut text: String = self.family().net_section().trim_end().lines().map(adapt).collect();
        if self.style != Style::DEFAULT {
            let (activation, epsilon) = (conv::name(self.style.activation), self.style.epsilon);
            text += &format!("\nblock_activation={activation}\nbn_epsilon={epsilon}\n");
        }
        text
    }

    fn family(&self) -> Family {
        let has = |name| self.sections.iter().any(|section| section.name == name);
        if has("detect_anchors") {
            Family::V5
        } else if self.layers.iter().any(|layer| layer.module.child("one2one_cv2").is_some()) {
            Family::V26
        } else if has("c3k2") {
            Family::V11
        } else if has("c2f") {
            Family::V8
        } else {
            Family::V5u
        }
    }
}
