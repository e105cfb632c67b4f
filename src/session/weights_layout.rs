//! Finds where a `.weights` file holds each tensor of a network.
//!
//! The file has no names or shapes. So we list the networks that it could be for (the cfg's, its
//! first layers, or one with other classes, anchors or input channels) and keep those of the right
//! length. A wrong candidate is then exposed by negative batch-norm variances.

use super::class_layout::ClassBranches;
use super::mapping::{Mapping, is_unloaded};
use super::weights_candidate::{Candidate, Norms};
use crate::error::{Error, Result};
use crate::format::weights::{Header, WeightsFile};
use crate::model::Model;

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

/// The cfg's own network in each way that a file may store it, with the floats that the file then has.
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
            let own = Candidate::of_cfg(model, header, omits_dont_load);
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
    let same = Candidate::of_cfg(model, header, false);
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
