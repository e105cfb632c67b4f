//! Functions of logits, for detection heads.

#[inline]
pub fn logistic(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

/// `ln(1 + e^x)`, which is the binary cross-entropy of a logit against a target of 0.
#[inline]
pub fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// The work that a loss does on every logit of a mini-batch, which a backend may vectorise.
pub trait LogitMath: Sync {
    /// The largest logit. It may pass over NaN.
    fn max(&self, logits: &[f32]) -> f32;

    /// The mean index under the softmax of the logits.
    fn expected_index(&self, logits: &[f32]) -> f32;

    /// Returns the cross-entropy of the logits against targets of 0, summed, and writes its
    /// derivatives times `factor`.
    fn background_loss(&self, logits: &[f32], factor: f32, gradient: &mut [f32]) -> f32;
}

/// The definition of `LogitMath`.
#[derive(Clone, Copy, Debug)]
pub struct ScalarMath;

impl LogitMath for ScalarMath {
    fn max(&self, logits: &[f32]) -> f32 {
        logits.iter().copied().fold(f32::NEG_INFINITY, f32::max)
    }

    fn expected_index(&self, logits: &[f32]) -> f32 {
        let (largest, mut sum, mut moment) = (self.max(logits), 0.0, 0.0);
        for (index, logit) in logits.iter().enumerate() {
            let weight = (logit - largest).exp();
            sum += weight;
            moment += weight * index as f32;
        }
        moment / sum
    }

    fn background_loss(&self, logits: &[f32], factor: f32, gradient: &mut [f32]) -> f32 {
        gradient.iter_mut().zip(logits).for_each(|(slope, &x)| *slope = factor * logistic(x));
        logits.iter().copied().map(softplus).sum()
    }
}
