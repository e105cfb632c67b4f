//! Encodes the ops that scale or sum all pixels of an image alike.

use super::{Encoder, Launch, Occupancy, Traversal};
use crate::ops::{DropPath, Target, View};

impl Encoder<'_> {
    /// `output = scale * (the sum of left * right over each image's pixels)`
    pub(super) fn sum_pixels(
        &mut self,
        scale: f32,
        left: &View,
        right: Option<View>,
        output: &Target,
    ) {
        let (image, multiprocessors) = (View { images: 1, ..*left }, self.device.multiprocessors);
        let mut traversal =
            Traversal::new(&image, false, right.as_slice(), Occupancy::DEFAULT, multiprocessors);
        traversal.grid.blocks[1] = left.images as u32;
        let launch = Launch::over(c"sum_pixels", traversal).with(scale).with(self.tensor(left));
        self.launch(launch.with(self.optional_tensor(right)).with(self.target(output)));
    }

    pub(super) fn drop_path(
        &mut self,
        drop: DropPath,
        input: &View,
        residual: Option<View>,
        output: &Target,
    ) {
        let inputs: Vec<_> = residual.into_iter().chain([*input]).collect();
        self.launch(
            Launch::over(c"drop_path", self.traversal(&output.view, &inputs, Occupancy::DEFAULT))
                .with(drop.salt)
                .with(drop.probability)
                .with(self.layout.scalars)
                .with(self.tensor(input))
                .with(self.optional_tensor(residual))
                .with(self.target(output)),
        );
    }
}
