//! Distinguishes an occasional overflow, which costs one step, from a run that has diverged.

/// Non-finite steps in a row that end a run.
const DIVERGED_STEPS: u64 = 20;
/// Non-finite steps in a row after which the weights may be diverging, and are no longer saved.
const SUSPECT_STEPS: u64 = 3;

#[derive(Clone, Copy, Debug, Default)]
pub struct DivergenceMonitor {
    /// The total number of steps whose loss or gradient was not finite.
    pub bad_steps: u64,
    bad_streak: u64,
}

impl DivergenceMonitor {
    /// `lowered_scale` is float16's loss scale after a step in which only the gradients overflowed.
    /// While that is 1 or more, the scale is still settling, and the weights are not to blame.
    pub fn record_step(&mut self, is_good: bool, lowered_scale: Option<f32>) {
        self.bad_steps += u64::from(!is_good);
        if is_good {
            self.bad_streak = 0;
        } else if lowered_scale.is_none_or(|scale| scale < 1.0) {
            self.bad_streak += 1;
        }
    }

    pub fn last_step_was_good(&self) -> bool {
        self.bad_streak == 0
    }

    pub fn is_suspect(&self) -> bool {
        self.bad_streak >= SUSPECT_STEPS
    }

    pub fn has_diverged(&self) -> bool {
        self.bad_streak >= DIVERGED_STEPS
    }

    pub fn symptom(&self) -> String {
        format!("the loss or its gradient was not finite {} times in a row", self.bad_streak)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overflows_count_only_once_the_loss_scale_no_longer_magnifies() {
        let steps_until = |is_over: fn(&DivergenceMonitor) -> bool, mut scale: Option<f32>| {
            let mut monitor = DivergenceMonitor::default();
            while !is_over(&monitor) {
                scale = scale.map(|scale| scale / 4.0);
                monitor.record_step(false, scale);
            }
            monitor.bad_steps
        };
        assert_eq!(steps_until(DivergenceMonitor::is_suspect, None), 3);
        assert_eq!(steps_until(DivergenceMonitor::is_suspect, Some(4096.0)), 6 + 3);
        assert_eq!(steps_until(DivergenceMonitor::has_diverged, Some(4096.0)), 6 + 20);
    }
}
