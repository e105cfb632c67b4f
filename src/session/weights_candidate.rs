//! A network that a `.weights` file may have been saved from, and the ways in which it may differ
//! from the cfg's: fewer layers, or other classes, anchors or input channels.

use super::class_layout::{ClassBranches, Shapes};
use super::mapping::{FileTensor, Mapping, is_unloaded, reads_image};
use crate::error::{Error, Result};
use crate::format::limits;
use crate::format::weights::{Header, WeightsFile};
use crate::model::{LayerKind, Model, Role, Tensor};

/// A variance may be negative by less than batch norm's epsilon, as rounding leaves it.
const LOWEST_VARIANCE: f32 = -0.000_01;
/// The search for a file's network tries up to this many anchors per head.
const MAX_ANCHORS: usize = 9;
/// With more heads than this, the search assumes that all heads have equally many anchors.
const MAX_UNEQUAL_HEADS: usize = 4;

/// What a file holds where a candidate has its batch norms.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Norms {
    Plausible,
    /// A variance is negative, so the file is not for this candidate.
    Negative,
    /// The scales, means and variances of this layer are all zero, as no real ones are. An
    /// interrupted download can leave a file of full length that ends in zeros.
    Zeros(usize),
}

impl Norms {
    pub fn refuse_zeros(self) -> Result<()> {
        let Self::Zeros(layer) = self else { return Ok(()) };
        let cause = format!("these weights are damaged: layer {layer} is all zeros");
        Err(Error::new(cause).remedy("get a whole copy"))
    }
}

/// The convolution that feeds a head.
struct Predictor {
    layer: usize,
    anchors: usize,
    /// The number of filters per anchor for the box and objectness, as opposed to the classes.
    box_filters: usize,
}

fn predictors(model: &Model) -> Vec<Predictor> {
    let mut found: Vec<Predictor> = Vec::new();
    for (index, head) in model.heads() {
        let anchors = head.boxes_per_cell();
        // Such a head holds its own convolutions, all with the same number of filters.
        if !model.layers[index].tensors.is_empty() {
            let box_filters = head.channels()[0] / anchors - head.classes();
            found.push(Predictor { layer: index, anchors, box_filters });
            continue;
        }
        for (&source, channels) in model.layers[index].sources.iter().zip(head.channels()) {
            let LayerKind::Convolutional(conv) = &model.layers[source].kind else { continue };
            let (layer, box_filters) =
                (conv.shares.unwrap_or(source), channels / anchors - head.classes());
            if found.iter().all(|known| known.layer != layer) {
                found.push(Predictor { layer, anchors, box_filters });
            }
        }
    }
    found
}

#[derive(Clone)]
pub struct Candidate<'a> {
    pub model: &'a Model,
    pub header: Header,
    channels: usize,
    /// `(layer, filters)` for each layer whose number of filters may differ from the model's.
    filters: Vec<(usize, usize)>,
    /// The tensors of `[detect]` that differ from the model's.
    class_branches: Shapes,
    /// Whether the file omits the tensors under `dontload` and `dontloadscales`, as in Darknet.
    omits_dont_load: bool,
    layers: usize,
    pub differences: Vec<String>,
}

impl<'a> Candidate<'a> {
    pub fn of_cfg(model: &'a Model, header: Header, omits_dont_load: bool) -> Self {
        Self {
            model,
            header,
            channels: model.net.input.channels,
            filters: Vec::new(),
            class_branches: Shapes::new(),
            omits_dont_load,
            layers: model.layers.len(),
            differences: Vec::new(),
        }
    }

    /// The file's tensors in order, each with the model's tensor of that name.
    fn tensors(&self) -> impl Iterator<Item = (FileTensor<'a>, &'a Tensor)> {
        let stored = self.model.parameters.tensors.iter().filter(|tensor| {
            tensor.role.is_stored()
                && tensor.layer < self.layers
                && !(self.omits_dont_load && is_unloaded(self.model, tensor))
        });
        stored.scan(0, |end, tensor| {
            let shape = self.class_branches.get(&tensor.param.offset).unwrap_or(&tensor.shape);
            let [mut filters, mut channels, taps] = *shape;
            if let Some(&(_, count)) = self.filters.iter().find(|(layer, _)| *layer == tensor.layer)
            {
                filters = count;
            }
            if reads_image(self.model, tensor) {
                channels = self.channels;
            }
            let stored =
                FileTensor { name: &tensor.name, shape: [filters, channels, taps], offset: *end };
            *end += filters * channels * taps;
            Some((stored, tensor))
        })
    }

    pub fn floats(&self) -> usize {
        self.tensors().map(|(stored, _)| stored.shape.iter().product::<usize>()).sum()
    }

    pub fn inspect_norms(&self, file: &WeightsFile, obeys_dont_load: bool) -> Result<Norms> {
        let mut norms = Norms::Plausible;
        for (stored, tensor) in self.tensors().filter(|(_, tensor)| tensor.role == Role::Scales) {
            // The means and the variances follow the scales.
            let mut values = vec![0.0; 3 * stored.shape[0]];
            file.read_after(self.header, stored.offset, &mut values)?;
            if values[2 * stored.shape[0]..].iter().any(|&variance| variance <= LOWEST_VARIANCE) {
                return Ok(Norms::Negative);
            }
            let is_used = !(obeys_dont_load && is_unloaded(self.model, tensor));
            if norms == Norms::Plausible && is_used && values.iter().all(|&value| value == 0.0) {
                norms = Norms::Zeros(tensor.layer);
            }
        }
        Ok(norms)
    }

    pub fn distance(&self) -> usize {
        self.differences.len() + usize::from(self.layers < self.model.layers.len())
    }

    pub fn mapping(&self, obeys_dont_load: bool) -> Mapping {
        let tensors = self.tensors().map(|(stored, _)| stored);
        let mapping = Mapping::by_name(self.model, tensors, obeys_dont_load);
        Mapping { layers: self.layers, differences: self.differences.clone(), ..mapping }
    }

    /// This candidate with each number of input channels that an image can have.
    pub fn with_any_channels(self) -> Vec<Self> {
        let tensors = &self.model.parameters.tensors;
        let can_differ = tensors.iter().any(|tensor| reads_image(self.model, tensor));
        let others = [1, 3, 4].into_iter().filter(|&count| can_differ && count != self.channels);
        let mut all: Vec<_> = others
            .map(|channels| Self {
                channels,
                differences: vec![format!("channels={channels}")],
                ..self.clone()
            })
            .collect();
        all.insert(0, self);
        all
    }

    /// This candidate, whole or cut to its first layers, if that has exactly `floats` values.
    pub fn cut_to(&self, floats: usize) -> Option<Self> {
        if self.floats() == floats {
            return Some(self.clone());
        }
        self.cuts().find(|&(offset, _)| offset == floats).map(|(_, cut)| cut)
    }

    /// Each truncation of this candidate at a layer boundary, with its number of values first.
    pub fn cuts(&self) -> impl Iterator<Item = (usize, Self)> {
        let mut previous = None;
        let starts = self.tensors().filter(move |(_, tensor)| {
            previous.replace(tensor.layer).is_some_and(|layer| layer != tensor.layer)
        });
        starts
            .map(|(stored, tensor)| (stored.offset, Self { layers: tensor.layer, ..self.clone() }))
    }

    /// This candidate with each other number of classes in `[detect]` that gives `floats` values.
    /// The class branches of the file have the default width for its classes, or else the cfg's.
    fn with_other_classes(&self, branches: &ClassBranches<'_>, floats: usize) -> Vec<Self> {
        let in_cfg = self.model.detector().map_or(0, |detector| detector.classes);
        let widths: [&dyn Fn(usize) -> usize; 2] =
            [&|classes| branches.default_width(classes), &|_| branches.width()];
        let fit = |width: &dyn Fn(usize) -> usize| {
            let with = |classes| Self {
                class_branches: branches.shapes(classes, width(classes)),
                ..self.clone()
            };
            let counts: Vec<_> = (1..=limits::CLASSES).collect();
            let found = counts.binary_search_by_key(&floats, |&classes| with(classes).floats());
            let classes = Some(counts[found.ok()?]).filter(|&classes| classes != in_cfg)?;
            let mut other = with(classes);
            other.differences.push(format!("{classes} classes"));
            Some(other)
        };
        widths.into_iter().filter_map(fit).collect()
    }

    /// This candidate with each choice of classes and anchors that has exactly `floats` values.
    pub fn with_other_heads(
        &self,
        branches: Option<&ClassBranches<'_>>,
        floats: usize,
    ) -> Vec<Self> {
        let is_cut = self.layers < self.model.layers.len();
        if let Some(branches) = branches {
            return if is_cut { Vec::new() } else { self.with_other_classes(branches, floats) };
        }
        let (heads, Ok(detector)) = (predictors(self.model), self.model.detector()) else {
            return Vec::new();
        };
        let with = |filters: &dyn Fn(usize) -> usize| {
            let filters = heads.iter().enumerate().map(|(at, head)| (head.layer, filters(at)));
            Self { filters: filters.collect(), ..self.clone() }
        };
        let trunk = with(&|_| 0).floats();
        let per_filter: Vec<_> = (0..heads.len())
            .map(|one| with(&|at| usize::from(at == one)).floats() - trunk)
            .collect();
        let in_cfg: Vec<_> = heads.iter().map(|head| head.anchors).collect();
        // Most published heads have three anchors: if three fit too, the class count is uncertain.
        let fits_three_anchors = |filters: &[(usize, usize)]| {
            in_cfg[0] != 3
                && filters[0].1.is_multiple_of(3)
                && filters[0].1 / 3 > heads[0].box_filters
        };
        let fit = |anchors: Vec<usize>| {
            let per_anchor = || anchors.iter().zip(&per_filter).map(|(count, each)| count * each);
            let for_boxes: usize = per_anchor().zip(&heads).map(|(n, h)| n * h.box_filters).sum();
            let (rest, per_class) = (floats.checked_sub(trunk + for_boxes)?, per_anchor().sum());
            let classes =
                rest.checked_div(per_class).filter(|&n| n > 0 && n * per_class == rest)?;
            let mut other = with(&|at| anchors[at] * (heads[at].box_filters + classes));
            let differences: &[String] = match (anchors == in_cfg, classes == detector.classes) {
                (true, true) => return None,
                (true, false) if fits_three_anchors(&other.filters) => {
                    &["other classes or anchors".into()]
                }
                (true, false) => &[format!("{classes} classes")],
                (false, true) => &["other anchors".into()],
                // Several class and anchor counts give the same number of filters.
                (false, false) => &["other classes".into(), "other anchors".into()],
            };
            other.differences.extend_from_slice(differences);
            Some(other)
        };
        // With both the layer count and the anchors unknown, almost any length would fit.
        let counts = if is_cut { vec![in_cfg.clone()] } else { anchor_counts(&in_cfg) };
        counts.into_iter().filter_map(fit).collect()
    }
}

/// Each combination of anchors per head to try, starting with the model's.
fn anchor_counts(in_cfg: &[usize]) -> Vec<Vec<usize>> {
    let varied = if in_cfg.len() <= MAX_UNEQUAL_HEADS { in_cfg.len() as u32 } else { 1 };
    let digit = |code: usize, head: u32| code / MAX_ANCHORS.pow(head % varied) % MAX_ANCHORS + 1;
    let counts = |code| (0..in_cfg.len() as u32).map(|head| digit(code, head)).collect();
    std::iter::once(in_cfg.to_vec()).chain((0..MAX_ANCHORS.pow(varied)).map(counts)).collect()
}
