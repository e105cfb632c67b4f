//! Darknet's activations, built from the ONNX operators that OpenCV 4.6 can run.

use super::builder::{Builder, Value, float, ints};
use crate::ops::{Activation, ChannelNorm, GELU_CUBIC, GELU_LINEAR, SELU_ALPHA, SELU_SCALE, Shape};

impl Builder {
    pub fn activate(&mut self, x: &Value, activation: Activation) -> Value {
        match activation {
            Activation::Linear => x.clone(),
            Activation::Leaky | Activation::RevLeaky => self.leaky(x, 0.1),
            Activation::Relie => self.leaky(x, 0.01),
            Activation::Logistic => self.apply("Sigmoid", &[x]),
            Activation::Relu | Activation::ResidualRelu => self.apply("Relu", &[x]),
            Activation::Elu => self.apply("Elu", &[x]),
            Activation::Tanh => self.apply("Tanh", &[x]),
            Activation::Selu => self.node(
                "Selu",
                &[x],
                [float("alpha", SELU_ALPHA as f32), float("gamma", SELU_SCALE as f32)],
            ),
            Activation::Mish => self.multiply_by_gate(x, |b| {
                let soft = b.apply("Softplus", &[x]);
                b.apply("Tanh", &[&soft])
            }),
            Activation::Swish => self.multiply_by_gate(x, |b| b.apply("Sigmoid", &[x])),
            Activation::HardMish => self.multiply_by_gate(x, |b| {
                b.node("HardSigmoid", &[x], [float("alpha", 0.5), float("beta", 1.0)])
            }),
            // (1 + tanh u) / 2 is the logistic of 2u.
            Activation::Gelu => self.multiply_by_gate(x, |b| {
                let square = b.apply("Mul", &[x, x]);
                let factor =
                    b.scale_and_shift(&square, 2.0 * GELU_CUBIC as f32, 2.0 * GELU_LINEAR as f32);
                let twice_u = b.apply("Mul", &[x, &factor]);
                b.apply("Sigmoid", &[&twice_u])
            }),
            Activation::GeluErf => self.multiply_by_gate(x, |b| {
                let scaled = b.apply_scalar("Mul", x, std::f32::consts::FRAC_1_SQRT_2);
                let erf = b.apply("Erf", &[&scaled]);
                b.scale_and_shift(&erf, 0.5, 0.5)
            }),
            Activation::HardSwish => {
                self.multiply_by_gate(x, |b| b.activate(x, Activation::HardSigmoid))
            }
            Activation::HardSigmoid => {
                self.node("HardSigmoid", &[x], [float("alpha", 1.0 / 6.0), float("beta", 0.5)])
            }
            Activation::Loggy => {
                let logistic = self.apply("Sigmoid", &[x]);
                self.scale_and_shift(&logistic, 2.0, -1.0)
            }
            Activation::Ramp => {
                let leaky = self.leaky(x, 0.1 / 1.1);
                self.apply_scalar("Mul", &leaky, 1.1)
            }
            Activation::Relu6 => self.clip(x, 0.0, 6.0),
            Activation::Hardtan => self.clip(x, -1.0, 1.0),
            Activation::Plse => self.piecewise_linear(x, [-4.0, 4.0], [0.125, 0.01], 0.5),
            Activation::Lhtan => self.piecewise_linear(x, [0.0, 1.0], [1.0, 0.001], 0.0),
            Activation::Stair => self.stair(x),
            Activation::Sign => {
                // Zero counts as positive.
                let sign = self.apply("Sign", &[x]);
                let raised = self.apply_scalar("Add", &sign, 0.5);
                self.apply("Sign", &[&raised])
            }
        }
    }

    pub fn normalize_channels(&mut self, x: &Value, shape: Shape, kind: ChannelNorm) -> Value {
        let parts = match kind {
            ChannelNorm::Relu => self.apply("Relu", &[x]),
            ChannelNorm::Softmax => self.apply("Exp", &[x]),
            ChannelNorm::ShiftedSoftmax => {
                let largest = self.pool_channels("MaxPool", x, shape);
                let shifted = self.apply("Sub", &[x, &largest]);
                self.apply("Exp", &[&shifted])
            }
        };
        let mean = self.pool_channels("AveragePool", &parts, shape);
        let sum = self.scale_and_shift(&mean, shape.channels as f32, 0.0001);
        self.apply("Div", &[&parts, &sum])
    }

    /// Gives each pixel's channels a mean of 0, and divides them by `sqrt(variance + epsilon)`.
    pub fn standardize_channels(&mut self, x: &Value, shape: Shape, epsilon: f32) -> Value {
        let mean = self.pool_channels("AveragePool", x, shape);
        let centred = self.apply("Sub", &[x, &mean]);
        let squares = self.apply_scalar("Pow", &centred, 2.0);
        let variance = self.pool_channels("AveragePool", &squares, shape);
        let raised = self.apply_scalar("Add", &variance, epsilon);
        let deviation = self.apply("Sqrt", &[&raised]);
        self.apply("Div", &[&centred, &deviation])
    }

    /// Pools over the channels of each pixel, and broadcasts the result back to all channels.
    fn pool_channels(&mut self, op: &str, x: &Value, shape: Shape) -> Value {
        let Shape { width, height, channels } = shape;
        let rows = self.reshape(x, &[1, channels, height * width]);
        let pooled = self.node(op, &[&rows], [ints("kernel_shape", &[channels, 1])]);
        self.broadcast(&pooled, &[1, height, width], &[channels, height, width])
    }

    fn leaky(&mut self, x: &Value, slope: f32) -> Value {
        self.node("LeakyRelu", &[x], [float("alpha", slope)])
    }

    fn multiply_by_gate(&mut self, x: &Value, gate: impl FnOnce(&mut Self) -> Value) -> Value {
        let gate = gate(self);
        self.apply("Mul", &[x, &gate])
    }

    pub fn scale_and_shift(&mut self, x: &Value, scale: f32, shift: f32) -> Value {
        let scaled = self.apply_scalar("Mul", x, scale);
        if shift == 0.0 { scaled } else { self.apply_scalar("Add", &scaled, shift) }
    }

    fn clip(&mut self, x: &Value, low: f32, high: f32) -> Value {
        let span = high - low;
        let unit = self.node(
            "HardSigmoid",
            &[x],
            [float("alpha", 1.0 / span), float("beta", -low / span)],
        );
        self.scale_and_shift(&unit, span, low)
    }

    /// Has slope `inner` between the two `knees` and `outer` beyond them, and is `at_zero` at 0.
    fn piecewise_linear(
        &mut self,
        x: &Value,
        knees: [f32; 2],
        [inner, outer]: [f32; 2],
        at_zero: f32,
    ) -> Value {
        let clipped = self.clip(x, knees[0], knees[1]);
        let steep = self.scale_and_shift(&clipped, inner - outer, at_zero);
        let shallow = self.apply_scalar("Mul", x, outer);
        self.apply("Add", &[&steep, &shallow])
    }

    /// Is flat over the first half of each period of 2, and rises by 1 over the second half.
    fn stair(&mut self, x: &Value) -> Value {
        let half = self.apply_scalar("Mul", x, 0.5);
        let steps = self.apply("Floor", &[&half]);
        let middle = self.scale_and_shift(&steps, 2.0, 1.0);
        let past_middle = self.apply("Sub", &[x, &middle]);
        let rise = self.apply("Relu", &[&past_middle]);
        self.apply("Add", &[&steps, &rise])
    }
}
