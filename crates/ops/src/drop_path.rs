//! Stochastic depth: the dropping of a residual branch for whole images.

use super::Scalars;
use crate::rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DropPath {
    /// Tells this op's random draws from those of any other.
    pub salt: u32,
    /// Below 1.
    pub probability: f32,
}

impl DropPath {
    /// The factor on the mini-batch's image number `image`.
    pub fn factor(self, scalars: &Scalars, image: usize) -> f32 {
        let key = rng::bits(scalars.dropout_key, self.salt.into());
        let draw = rng::unit(key, u64::from(scalars.first_image) + image as u64);
        if draw < self.probability { 0.0 } else { 1.0 / (1.0 - self.probability) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drops_its_share_of_images_however_they_are_batched() {
        let (drop, scalars) = (DropPath { salt: 3, probability: 0.2 }, Scalars::default());
        let factors: Vec<_> = (0..10_000).map(|image| drop.factor(&scalars, image)).collect();
        let dropped = factors.iter().filter(|&&factor| factor == 0.0).count();
        assert!((1880..2120).contains(&dropped), "{dropped}");
        assert!(factors.iter().all(|&factor| factor == 0.0 || factor == 1.25));
        let later = Scalars { first_image: 64, ..scalars };
        assert!((0..64).all(|image| drop.factor(&later, image) == factors[64 + image]));
    }
}
