//! Finds where a `.weights` file holds each tensor of a network.
//!
//! The file has no names or shapes. So we list the networks that it could be for (the cfg's, its
//! first layers, or one with other classes, anchors or input channels) and keep those of the right
//! length. A wrong candidate is then exposed by negative batch-norm variances.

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

/// How much of the network a file has to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// Every layer, as needed for detection.
    Whole,
    /// Every layer, exactly as training saved it, so the cfg's `flipped` key does not apply.
    Checkpoint,
    /// Any layers, for transfer learning. Layers that the file lacks keep their values.
    Transfer,
    /// Every layer, at the start of a file that may hold further layers.
    Leading,
}

impl Mapping {
    /// Maps a `.weights` file. Also corrects `file.header` if its version misstates its length.
    pub(super) fn find(model: &Model, file: &mut WeightsFile, coverage: Coverage) -> Result<Self> {
        let found = match coverage {
            Coverage::Whole => {
                best_fit(model, file, false).and_then(|found| whole(model, file, found))
            }
            Coverage::Transfer => best_fit(model, file, true),
            Coverage::Checkpoint | Coverage::Leading => map_as_is(model, file, coverage),
        };
        let (header, mapping) = found.map_err(|error| error.in_file(file.path()))?;
        file.header = header;
        Ok(mapping)
    }
}

/// What a file holds where a candidate has its batch norms.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Norms {
    Plausible,
    /// A variance is negative, so the file is not for this candidate.
    Negative,
    /// The scales, means and variances of this layer are all zero, as no real ones are. An
    /// interrupted download can leave a file of full length that ends in zeros.
    Zeros(usize),
}

impl Norms {
    fn refuse_zeros(self) -> Result<()> {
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

/// A network that a file may have been saved from.
#[derive(Clone)]
struct Candidate<'a> {
    model: &'a Model,
    header: Header,
    channels: usize,
    /// `(layer, filters)` for each layer whose number of filters may differ from the model's.
    filters: Vec<(usize, usize)>,
    /// The tensors of `[detect]` that differ from the model's.
    class_branches: Shapes,
    /// Whether the file omits the tensors under `dontload` and `dontloadscales`, as in Darknet.
    omits_dont_load: bool,
    layers: usize,
    differences: Vec<String>,
}

impl<'a> Candidate<'a> {
    fn of_cfg(model: &'a Model, header: Header) -> Self {
        Self {
            model,
            header,
            channels: model.net.input.channels,
            filters: Vec::new(),
            class_branches: Shapes::new(),
            omits_dont_load: false,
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

    fn floats(&self) -> usize {
        self.tensors().map(|(stored, _)| stored.shape.iter().product::<usize>()).sum()
    }

    fn inspect_norms(&self, file: &WeightsFile, obeys_dont_load: bool) -> Result<Norms> {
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

    fn distance(&self) -> usize {
        self.differences.len() + usize::from(self.layers < self.model.layers.len())
    }

    fn mapping(&self, obeys_dont_load: bool) -> Mapping {
        let tensors = self.tensors().map(|(stored, _)| stored);
        let mapping = Mapping::by_name(self.model, tensors, obeys_dont_load);
        Mapping { layers: self.layers, differences: self.differences.clone(), ..mapping }
    }

    /// This candidate with each number of input channels that an image can have.
    fn with_any_channels(self) -> Vec<Self> {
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
    fn cut_to(&self, floats: usize) -> Option<Self> {
        if self.floats() == floats {
            return Some(self.clone());
        }
        self.cuts().find(|&(offset, _)| offset == floats).map(|(_, cut)| cut)
    }

    /// Each truncation of this candidate at a layer boundary, with its number of values first.
    fn cuts(&self) -> impl Iterator<Item = (usize, Self)> {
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
    fn with_other_heads(&self, branches: Option<&ClassBranches<'_>>, floats: usize) -> Vec<Self> {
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

/// The cfg's own network in each way that a file may store it, with the file's floats if it does.
fn own_layouts<'a>(
    model: &'a Model,
    file: &WeightsFile,
    obeys_dont_load: bool,
) -> Vec<(Candidate<'a>, usize)> {
    let tensors = &model.parameters.tensors;
    let may_lack = obeys_dont_load && tensors.iter().any(|tensor| is_unloaded(model, tensor));
    let mut found = Vec::new();
    for header in file.possible_headers().filter(|_| file.bytes().is_multiple_of(4)) {
        for omits_dont_load in [false].into_iter().chain(may_lack.then_some(true)) {
            let own = Candidate { omits_dont_load, ..Candidate::of_cfg(model, header) };
            found.push((own, file.floats_after(header)));
        }
    }
    found
}

/// The other networks of exactly the file's length, those most like `model` first.
fn other_networks<'a>(model: &Model, layouts: Vec<(Candidate<'a>, usize)>) -> Vec<Candidate<'a>> {
    let (branches, mut found) = (ClassBranches::of(model), Vec::new());
    for (own, floats) in layouts {
        for candidate in own.with_any_channels() {
            let other_heads = |of: &Candidate<'a>| of.with_other_heads(branches.as_ref(), floats);
            found.extend(candidate.cut_to(floats).filter(|cut| cut.distance() > 0));
            found.extend(other_heads(&candidate));
            found.extend(candidate.cuts().flat_map(|(_, cut)| other_heads(&cut)));
        }
    }
    // Almost any length fits if several things differ, so that case needs variances to check.
    found.retain(|candidate| candidate.differences.len() <= 1 || model.parameters.has_batch_norm());
    found.sort_by_key(Candidate::distance);
    found
}

fn best_fit(model: &Model, file: &WeightsFile, obeys_dont_load: bool) -> Result<(Header, Mapping)> {
    let layouts = own_layouts(model, file, obeys_dont_load);
    let exact = layouts.iter().filter(|(own, floats)| own.floats() == *floats);
    if let Some(found) = choose(exact.map(|(own, _)| own), file, obeys_dont_load)? {
        return Ok(found);
    }
    choose(other_networks(model, layouts).iter(), file, obeys_dont_load)?
        .ok_or_else(|| mismatch_error(model, file))
}

/// The first candidate that the file's variances allow. Fails if another is as near and as likely.
fn choose<'a>(
    candidates: impl Iterator<Item = &'a Candidate<'a>>,
    file: &WeightsFile,
    obeys_dont_load: bool,
) -> Result<Option<(Header, Mapping)>> {
    let mut best: Option<(&Candidate, Mapping, Norms)> = None;
    for candidate in candidates {
        if best.as_ref().is_some_and(|(best, ..)| best.distance() < candidate.distance()) {
            break;
        }
        let norms = candidate.inspect_norms(file, obeys_dont_load)?;
        if norms == Norms::Negative {
            continue;
        }
        let mapping = candidate.mapping(obeys_dont_load);
        match &best {
            Some((first, chosen, _))
                if (first.header, &chosen.sources) != (candidate.header, &mapping.sources) =>
            {
                let cause = "these weights are for another network, and their length fits several";
                return Err(size_error(candidate.model, file, cause).remedy(USE_PARTIAL));
            }
            Some(_) => {}
            None => best = Some((candidate, mapping, norms)),
        }
    }
    let Some((candidate, mapping, norms)) = best else { return Ok(None) };
    norms.refuse_zeros().map(|()| Some((candidate.header, mapping)))
}

fn whole(model: &Model, file: &WeightsFile, found: (Header, Mapping)) -> Result<(Header, Mapping)> {
    let (_, mapping) = &found;
    if mapping.layers < model.layers.len() {
        let cause = format!("this is a backbone of {} layers, which cannot detect", mapping.layers);
        let remedy = "train from it, or use the weights of a whole network";
        return Err(size_error(model, file, &cause).remedy(remedy));
    }
    if !mapping.is_complete() {
        let cause = format!("these weights are for {}", mapping.differences.join(" and "));
        let remedy = "use the cfg that they were trained with, or train from them";
        return Err(size_error(model, file, &cause).remedy(remedy));
    }
    Ok(found)
}

/// Maps a file that the caller knows to be for this network, without considering other networks.
fn map_as_is(model: &Model, file: &WeightsFile, coverage: Coverage) -> Result<(Header, Mapping)> {
    // A trained bias is never exactly 0, so a zero after a 32-bit `seen` means that it has 64 bits.
    let header = file.possible_headers().last().unwrap_or(file.header);
    let same = Candidate::of_cfg(model, header);
    let needed = header.bytes() + 4 * same.floats() as u64;
    let fits = match coverage {
        Coverage::Leading => file.bytes() >= needed,
        _ => file.bytes() == needed,
    };
    let norms = fits.then(|| same.inspect_norms(file, false)).transpose()?;
    match norms.filter(|norms| coverage == Coverage::Checkpoint || *norms != Norms::Negative) {
        Some(norms) => norms.refuse_zeros().map(|()| (header, same.mapping(false))),
        None => Err(mismatch_error(model, file)),
    }
}

const USE_PARTIAL: &str = "use the cfg that they were trained with, or cut out the layers that the \
    two networks share: darknet partial THEIR_CFG WEIGHTS OUT LAYERS";

fn needed_bytes(model: &Model, file: &WeightsFile) -> u64 {
    file.header.bytes() + 4 * model.stored_floats(0..model.layers.len()) as u64
}

fn size_error(model: &Model, file: &WeightsFile, cause: &str) -> Error {
    let (bytes, cfg, needed) = (file.bytes(), model.path.display(), needed_bytes(model, file));
    Error::new(format!("{cause}: the file has {bytes} bytes and {cfg} needs {needed}"))
}

fn mismatch_error(model: &Model, file: &WeightsFile) -> Error {
    use std::cmp::Ordering::{Equal, Greater, Less};
    let (cause, remedy) = match file.bytes().cmp(&needed_bytes(model, file)) {
        Less => (
            "are cut short, or are for another network",
            format!("get a whole copy, {USE_PARTIAL}"),
        ),
        Equal => (
            "have negative variances, so they are damaged or for another network",
            "use the cfg that they were trained with, or another checkpoint".into(),
        ),
        Greater => ("are for another, larger network", USE_PARTIAL.into()),
    };
    size_error(model, file, &format!("these weights {cause}")).remedy(remedy)
}
