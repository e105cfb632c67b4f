//! Encodes the op that resizes, recolours and puts together training images.

use super::{Encoder, Launch, Occupancy};
use crate::ops::View;

impl Encoder<'_> {
    pub(super) fn load_tiles(&mut self, output: &View) {
        self.encoded.reads.images = true;
        let traversal = self.traversal(output, &[], Occupancy::DEFAULT).argument;
        let launch = Launch::new(c"load_tiles", self.grid_1d(output.pixels())).with(traversal);
        self.launch(launch.with(self.layout.inputs.images).with(self.tensor(output)));
    }
}
