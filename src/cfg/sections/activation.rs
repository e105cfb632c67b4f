//! The `activation` key.

use crate::error::Result;
use crate::format::cfg::Section;
use crate::format::keys::Choice;
use crate::model::Nonlinearity;
use crate::ops::{Activation, ChannelNorm};

pub const NONLINEARITIES: [(&str, Nonlinearity); 26] = {
    use Activation::*;
    use Nonlinearity::{AcrossChannels, Pointwise};
    [
        ("linear", Pointwise(Linear)),
        ("leaky", Pointwise(Leaky)),
        ("logistic", Pointwise(Logistic)),
        ("mish", Pointwise(Mish)),
        ("swish", Pointwise(Swish)),
        ("relu", Pointwise(Relu)),
        ("relu6", Pointwise(Relu6)),
        ("elu", Pointwise(Elu)),
        ("selu", Pointwise(Selu)),
        ("gelu", Pointwise(Gelu)),
        ("hard_mish", Pointwise(HardMish)),
        ("tanh", Pointwise(Tanh)),
        ("relie", Pointwise(Relie)),
        ("ramp", Pointwise(Ramp)),
        ("plse", Pointwise(Plse)),
        ("hardtan", Pointwise(Hardtan)),
        ("lhtan", Pointwise(Lhtan)),
        ("loggy", Pointwise(Loggy)),
        ("stair", Pointwise(Stair)),
        ("revleaky", Pointwise(RevLeaky)),
        ("gelu_erf", Pointwise(GeluErf)),
        ("hard_swish", Pointwise(HardSwish)),
        ("hard_sigmoid", Pointwise(HardSigmoid)),
        ("normalize_channels", AcrossChannels(ChannelNorm::Relu)),
        ("normalize_channels_softmax", AcrossChannels(ChannelNorm::Softmax)),
        ("normalize_channels_softmax_maxval", AcrossChannels(ChannelNorm::ShiftedSoftmax)),
    ]
};

pub fn name(of: Nonlinearity) -> &'static str {
    NONLINEARITIES.iter().find(|&&(_, known)| known == of).map_or("", |&(name, _)| name)
}

pub fn nonlinearity(section: &Section, default: Activation) -> Result<Nonlinearity> {
    let default = Nonlinearity::Pointwise(default);
    section.word("activation", &Choice { words: &NONLINEARITIES, default, fallback: Some("relu") })
}

/// Reads the activation of a block's convolutions, which must be element-wise.
pub fn of_block(section: &Section, key: &str, default: Activation) -> Result<Activation> {
    let words = NONLINEARITIES.iter().filter_map(|&(name, nonlinearity)| match nonlinearity {
        Nonlinearity::Pointwise(activation) => Some((name, activation)),
        Nonlinearity::AcrossChannels(_) => None,
    });
    section.word(key, &Choice { words: &words.collect::<Vec<_>>(), default, fallback: None })
}

/// Reads the activation of a layer other than a convolution, which must be element-wise.
pub fn pointwise(section: &Section) -> Result<Activation> {
    match nonlinearity(section, Activation::Linear)? {
        Nonlinearity::Pointwise(activation) => Ok(activation),
        Nonlinearity::AcrossChannels(_) => Err(section
            .error("activation", "only [convolutional] can normalize channels")
            .remedy("choose another activation")),
    }
}
