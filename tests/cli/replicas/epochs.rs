//! A run by epochs, whose warm-up has fewer mini-batches in an iteration than there are devices.

use crate::project::{Project, Run};
use crate::training::epochs::{anchor_free, floats};
use crate::training::toy::{FINAL, TRAIN, metrics};
use std::process::Command;

/// The averages after the first iteration, whose rates are 0, and after the last.
pub struct Trained {
    pub project: Project,
    start: Vec<f32>,
    end: Vec<f32>,
}

impl Trained {
    /// `launch` makes the command from the project and the words of a plain run.
    pub fn by(launch: impl Fn(&Project, &str) -> Command) -> Self {
        let keys = "batch=12 subdivisions=3 epochs=6 optimizer=musgd learning_rate=.001 \
                    warmup_bias_rate=0 mosaic=1 close_mosaic=2";
        let project = anchor_free(keys);
        let run = Run::of(&mut launch(&project, &format!("{TRAIN} -seed 2 -saveweights 1")));
        assert!(run.success, "{}", run.stderr);
        assert_eq!(metrics(&project, "evaluation").len(), 5);
        let [start, end] = ["backup/toy_1.weights", FINAL].map(|file| floats(&project.read(file)));
        Self { project, start, end }
    }

    pub fn on_one_cpu() -> Self {
        Self::by(|project, words| project.command(&format!("{words} -nogpu")))
    }

    /// The distance from the `expected` weights, as a share of how far those have moved.
    pub fn error(&self, expected: &Self) -> f32 {
        let distance = |other: &[f32]| {
            expected.end.iter().zip(other).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt()
        };
        distance(&self.end) / distance(&expected.start)
    }
}

#[test]
fn cpu_replicas_reach_one_replicas_average() {
    let one = Trained::on_one_cpu();
    assert_eq!(metrics(&one.project, "iteration")[0]["mini_batches"], 1);
    for replicas in [2, 3] {
        let several =
            Trained::by(|project, words| project.command(&format!("{words} -replicas {replicas}")));
        assert!(several.error(&one) < 1e-4, "{}", several.error(&one));
    }
}
