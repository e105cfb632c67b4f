//! Decodes one image's outputs, laid out as `[cell][slot][entry]`: grid position, anchor, channel.

use super::{FIRST_CLASS, OBJECTNESS, Region, Tree, box_of};
use crate::objective::anchors::{Grid, score_or_zero};
use crate::objective::{Boxes, Candidate, Decoding};
use crate::ops::{Anchored, BoxLevel, Curve};

/// With `classfix=-1`, a slot of a lower objectness scores 0.
const LEAST_OBJECTNESS: f32 = 0.5;

/// Adds a box for every slot, with an objectness of 1, as programs that use Darknet's C API expect.
pub fn decode(
    region: &Region,
    grid: Grid<'_>,
    outputs: &[f32],
    Decoding { threshold, class_map }: Decoding<'_>,
    boxes: &mut dyn Boxes,
) {
    let slots = grid.anchors.mask.len();
    for (index, slot) in outputs.chunks_exact(grid.anchors.entries()).enumerate() {
        let rect = box_of(grid, index / slots, index % slots, slot);
        let (objectness, probabilities) = (slot[OBJECTNESS], &slot[FIRST_CLASS..]);
        let objectness =
            if region.classfix == -1 && objectness < LEAST_OBJECTNESS { 0.0 } else { objectness };
        let scores = boxes.add(Candidate { rect, objectness: 1.0, gaussian: None });
        match (&region.tree, class_map) {
            (None, _) => {
                for (score, probability) in scores.iter_mut().zip(probabilities) {
                    *score = score_or_zero(objectness * probability, threshold);
                }
            }
            (Some(tree), Some(map)) => {
                for (score, &node) in scores.iter_mut().zip(map) {
                    let probability = absolute_probability(tree, probabilities, node as usize);
                    *score = score_or_zero(objectness * probability, threshold);
                }
            }
            (Some(tree), None) if objectness > threshold => {
                // Score the most specific node whose probability exceeds 0.5. The conditional
                // probability is an upper bound on it, which rules out most nodes at once.
                let likely = (0..scores.len()).rev().filter(|&node| probabilities[node] > 0.5);
                let mut absolute =
                    likely.map(|node| (node, absolute_probability(tree, probabilities, node)));
                if let Some((node, probability)) = absolute.find(|&(_, p)| p > 0.5) {
                    scores[node] = probability;
                }
            }
            (Some(_), None) => {}
        }
    }
}

/// `None` for a tree, which only `decode` can score.
pub fn box_level(region: &Region, grid: Grid<'_>) -> Option<BoxLevel> {
    let least_objectness = Some(if region.classfix == -1 { LEAST_OBJECTNESS } else { 0.0 });
    let coding = Anchored { least_objectness, ..grid.coding(Curve::Logistic, Curve::Exponential) };
    region.tree.is_none().then(|| grid.box_level(Curve::Identity, coding))
}

/// The product of the conditional probabilities from a node up to the root; 0 for an unknown node.
fn absolute_probability(tree: &Tree, conditional: &[f32], node: usize) -> f32 {
    if node >= conditional.len() {
        return 0.0;
    }
    std::iter::successors(Some(node), |&node| tree.parents[node]).map(|n| conditional[n]).product()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::{Rect, Size};
    use crate::objective::region::cases::plain;

    struct OneBox(Candidate, [f32; 4]);

    impl Boxes for OneBox {
        fn add(&mut self, candidate: Candidate) -> &mut [f32] {
            self.0 = candidate;
            &mut self.1
        }
    }

    /// Decodes one box with this tree: 0 animal, 1 plant, and under animal 2 cat and 3 dog.
    fn scores(objectness: f32, classes: [f32; 4], class_map: Option<&[u32]>) -> [f32; 4] {
        let mut region = plain();
        region.tree = Some(Tree::new(vec![None, None, Some(0), Some(0)]));
        (region.anchors.classes, region.anchors.mask) = (4, vec![0]);
        region.anchors.sizes = vec![[0.5, 0.25]];
        let grid =
            Grid { anchors: &region.anchors, cells: Size::new(1, 1), input: Size::new(32, 32) };
        let outputs = [&[0.0, 0.0, 0.0, 0.0, objectness][..], &classes].concat();
        let mut only = OneBox(Candidate::default(), [0.0; 4]);
        decode(&region, grid, &outputs, Decoding { threshold: 0.25, class_map }, &mut only);
        assert_eq!((only.0.rect, only.0.objectness), (Rect::new(0.5, 0.5, 0.5, 0.25), 1.0));
        only.1
    }

    #[test]
    fn a_tree_gives_its_most_specific_likely_node() {
        assert_eq!(scores(0.5, [0.75, 0.25, 0.25, 0.75], None), [0.0, 0.0, 0.0, 0.5625]);
        assert_eq!(scores(0.5, [0.75, 0.25, 0.375, 0.625], None), [0.75, 0.0, 0.0, 0.0]);
        assert_eq!(scores(0.125, [0.75, 0.25, 0.25, 0.75], None), [0.0; 4]);
    }

    #[test]
    fn a_class_map_picks_nodes_of_the_tree() {
        let mapped = scores(0.5, [0.75, 0.25, 0.25, 0.75], Some(&[3, 2, 99]));
        assert_eq!(mapped, [0.28125, 0.0, 0.0, 0.0]);
    }
}
