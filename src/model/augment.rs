//! A cfg's settings for turning images into training samples.

/// The default changes nothing in an image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Augment {
    pub flip: bool,
    pub vertical_flip: bool,
    pub mosaic: bool,
    /// The number of final epochs that have no mosaic.
    pub close_mosaic: u64,
    /// Whether a mini-batch holds images of like shape, in the least rectangle that fits them.
    pub rect: bool,
    /// Replaces Darknet's augmentation. The fields below then have their defaults.
    pub affine: Option<Affine>,
    pub quarter_turns: bool,
    pub mosaic_bound: bool,
    /// Always false if `mosaic` is set.
    pub mixup: bool,
    /// The largest factor by which saturation is scaled; 1 leaves it unchanged.
    pub saturation: f32,
    pub exposure: f32,
    pub hue: f32,
    pub blur: u32,
    pub gaussian_noise: u32,
}

impl Default for Augment {
    fn default() -> Self {
        Self {
            flip: false,
            vertical_flip: false,
            mosaic: false,
            close_mosaic: 0,
            rect: false,
            affine: None,
            quarter_turns: false,
            mosaic_bound: false,
            mixup: false,
            saturation: 1.0,
            exposure: 1.0,
            hue: 0.0,
            blur: 0,
            gaussian_noise: 0,
        }
    }
}

impl Augment {
    /// Whether `epoch`, counted from 0, of a run of `epochs` has mosaics.
    pub fn has_mosaic_in(&self, epoch: u64, epochs: u64) -> bool {
        self.mosaic && epoch + self.close_mosaic < epochs
    }
}

/// The ranges of `augmentation=affine`. Each is the most by which a uniform draw departs from no
/// change.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Affine {
    pub zoom: f32,
    /// A share of the sample's width and height.
    pub translate: f32,
    /// A share of the colour circle, or of the hue itself if `multiplies_hue` is set.
    pub hue: f32,
    pub multiplies_hue: bool,
    pub saturation: f32,
    pub value: f32,
}
