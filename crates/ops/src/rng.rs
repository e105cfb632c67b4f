//! Counter-based random numbers: every draw is a pure function of a key and a counter, so that
//! results depend neither on threads nor on devices nor on where a run was resumed.

const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// Output number `counter` of the SplitMix64 sequence that starts at `key`.
#[inline]
pub fn bits(key: u64, counter: u64) -> u64 {
    let mut z = key.wrapping_add(counter.wrapping_add(1).wrapping_mul(GOLDEN_GAMMA));
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// The top 24 bits of [`bits`], as a number in `[0, 1)`.
#[inline]
pub fn unit(key: u64, counter: u64) -> f32 {
    (bits(key, counter) >> 40) as f32 / (1 << 24) as f32
}

/// What a sequence is for. Sequences of different purposes are independent.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Weights = 1,
    Sample = 2,
    Mixing = 3,
    InputSize = 4,
    Dropout = 5,
    Rate = 6,
    Anchors = 7,
    Split = 8,
    TestData = 9,
    Order = 10,
}

/// The key of the sequence that the indices in `path` identify, such as `[iteration, image]`.
pub fn key(seed: u64, purpose: Purpose, path: &[u64]) -> u64 {
    path.iter().fold(bits(seed, purpose as u64), |key, &step| bits(key, step))
}

#[derive(Clone, Debug)]
pub struct Rng {
    key: u64,
    counter: u64,
}

impl Rng {
    pub fn new(seed: u64, purpose: Purpose, path: &[u64]) -> Self {
        Self { key: key(seed, purpose, path), counter: 0 }
    }

    #[inline]
    pub fn bits(&mut self) -> u64 {
        self.counter += 1;
        bits(self.key, self.counter - 1)
    }

    /// Uniform in `[0, 1)`.
    #[inline]
    pub fn unit(&mut self) -> f32 {
        self.counter += 1;
        unit(self.key, self.counter - 1)
    }

    #[inline]
    pub fn uniform(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * self.unit()
    }

    /// Uniform in `0..count`.
    #[inline]
    pub fn below(&mut self, count: usize) -> usize {
        ((u128::from(self.bits()) * count as u128) >> 64) as usize
    }

    #[inline]
    pub fn coin(&mut self) -> bool {
        self.bits() >> 63 == 1
    }

    /// Uniform between 1 and `limit`, or with equal chance the reciprocal of that.
    #[inline]
    pub fn scale(&mut self, limit: f32) -> f32 {
        let factor = self.uniform(1.0, limit);
        if self.coin() { factor } else { 1.0 / factor }
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_published_splitmix64_sequence() {
        let expected = [6457827717110365317, 3203168211198807973, 9817491932198370423];
        assert_eq!([0, 1, 2].map(|counter| bits(1234567, counter)), expected);
    }

    #[test]
    fn below_covers_its_range_evenly() {
        let mut rng = Rng::new(1, Purpose::TestData, &[]);
        let mut counts = [0; 7];
        (0..70_000).for_each(|_| counts[rng.below(7)] += 1);
        assert!(counts.iter().all(|count| (9_600..10_400).contains(count)), "{counts:?}");
    }
}
