//! Encodes a convolution's forward and two backward passes, for cuDNN and for our fallback kernels.

use super::{Action, Convolution, Encoder, Grid, Launch, SIDE, StreamId, THREADS, abi};
use crate::backend::Plan;
use crate::backend::cuda::cudnn::{Direction, Epilogue, Operands, Problem};
use crate::backend::cuda::launch::{BLOCK_FLOATS, OCTET};
use crate::ops::{Activation, Conv, Element, Filter, Param, Pointwise, Shape, Target, View};

/// A matrix product with fewer rows or columns than this would waste most of a tile.
const NARROWEST_TILED: usize = 8;
/// The fewest pixels in each split (split-K) of a fallback weight gradient.
const MIN_SPLIT_PIXELS: usize = 256;

/// One pass. `input` and `output` stand for those tensors or for their gradients.
#[derive(Clone, Copy)]
struct Pass<'a> {
    direction: Direction,
    filter: &'a Filter,
    input: Target,
    output: Target,
}

impl Pass<'_> {
    /// The weights' shape as a matrix: `[filters * kernel area, input channels of a group]`.
    fn weight_shape(&self) -> [usize; 2] {
        let channels = self.input.view.channels / self.filter.groups;
        [self.filter.weights.len / channels, channels]
    }

    /// The pass as a cuDNN problem, if it can be one. cuDNN treats padding as real channels, so
    /// padding must not move the boundary of any group.
    fn problem(&self) -> Option<Problem> {
        let (input, output) = (self.input.view, self.output.view);
        let groups = match self.filter.groups {
            groups if groups == 1 || input.padding + output.padding == 0 => groups,
            groups if [input.channels, output.channels] == [groups; 2] => input.stride,
            _ => return None,
        };
        let padded = |view: View| Shape { channels: view.stride, ..view.shape() };
        (input.is_packed() && output.is_packed()).then_some(Problem {
            direction: self.direction,
            element: input.element,
            images: input.images,
            input: padded(input),
            output: padded(output),
            window: self.filter.window,
            groups,
            accumulate: self.input.accumulate,
            epilogue: Epilogue::None,
        })
    }

    /// Whether cuDNN can take the weights as they are, with no padding or conversion.
    fn reads_parameters(&self, problem: &Problem) -> bool {
        problem.element == Element::F32 && padded_weight_shape(problem) == self.weight_shape()
    }

    /// The M, N and K (rows, columns and depth) of each group's matrix product.
    fn gemm_shape(&self) -> [usize; 3] {
        let (input, output, Filter { window, groups, .. }) =
            (self.input.view, self.output.view, self.filter);
        let (inputs, filters) = (input.channels / groups, output.channels / groups);
        let taps = window.y.size * window.x.size;
        match self.direction {
            Direction::Forward => [output.pixels(), filters, taps * inputs],
            Direction::BackwardData => [input.pixels(), inputs, taps * filters],
            Direction::BackwardWeights => [filters, taps * inputs, output.pixels()],
        }
    }

    /// The fallback kernel's tiles down and across, if it uses any.
    fn tiles(&self) -> Option<[usize; 2]> {
        let [rows, columns, _] = self.gemm_shape();
        (rows.min(columns) >= NARROWEST_TILED).then(|| [rows, columns].map(|n| n.div_ceil(SIDE)))
    }

    /// Into how many splits the fallback kernel divides the sum of a weight gradient (split-K), to
    /// give every multiprocessor work.
    fn splits(&self, multiprocessors: usize) -> usize {
        let ([rows, columns, depth], groups) = (self.gemm_shape(), self.filter.groups);
        let blocks = match self.tiles() {
            Some([down, across]) => groups * down * across,
            None => (groups * rows * columns).div_ceil(THREADS),
        };
        (4 * multiprocessors / blocks).min(depth / MIN_SPLIT_PIXELS).max(1)
    }
}

fn padded_weight_shape(problem: &Problem) -> [usize; 2] {
    let filter = problem.filter();
    [problem.output.channels * filter.size().area(), filter.channels]
}

impl Encoder<'_> {
    pub(super) fn conv(&mut self, conv: &Conv) {
        if self.direct_conv(conv) {
            return;
        }
        let (input, output) = (conv.input.assign(), conv.output.assign());
        let pass = Pass { direction: Direction::Forward, filter: &conv.filter, input, output };
        let unused_workspace = self.workspace;
        self.convolve(pass);
        if conv.epilogue != Pointwise::IDENTITY || conv.residual.is_some() {
            self.activate(&conv.output, &conv.epilogue, conv.residual, &conv.output);
            if let Some(problem) = self.fused_problem(pass, conv) {
                // Only one of the two ways runs, so they share their workspace.
                let unfused = std::mem::replace(&mut self.workspace, unused_workspace);
                self.fuse(pass, problem, &conv.epilogue);
                self.workspace.used = self.workspace.used.max(unfused.used);
            }
        }
        if let Some(statistics) = &conv.statistics {
            self.moments(&conv.output, statistics);
        }
    }

    /// The convolution and its epilogue as one problem, if cuDNN has a fast engine for that. In
    /// training, the weights would have to be folded again after every update.
    fn fused_problem(&mut self, pass: Pass<'_>, conv: &Conv) -> Option<Problem> {
        let epilogue = match conv.epilogue.activation {
            _ if self.trains || conv.residual.is_some() || conv.filter.groups > 1 => return None,
            Activation::Linear => Epilogue::Bias,
            Activation::Relu => Epilogue::BiasRelu,
            _ => return None,
        };
        let (problem, cudnn) = (Problem { epilogue, ..pass.problem()? }, self.cudnn.as_mut()?);
        cudnn.has_fast_engine(&problem).then_some(problem)
    }

    /// Does the task in one cuDNN call, on weights and biases into which the batch norm is folded.
    /// The task's actions so far become the fallback.
    fn fuse(&mut self, pass: Pass<'_>, problem: Problem, epilogue: &Pointwise) {
        let (element, filters, filter) =
            (problem.element, problem.output.channels, problem.filter());
        let [weights, biases] =
            [problem.weights(), filters].map(|count| self.prepared.take(count * element.bytes()));
        let (source, taps) = (self.parameter(pass.filter.weights), filter.size().area());
        let unpadded = [pass.output.view.channels, taps, pass.input.view.channels];
        let fold = Launch::new(c"fold_weights", self.grid_1d(problem.weights()))
            .with(abi::Tensor::matrices(source, Element::F32, unpadded))
            .with(self.pointwise(epilogue))
            .with(abi::Tensor::matrices(weights, element, [filters, taps, filter.channels]))
            .with(abi::Tensor::matrices(biases, element, [1, 1, filters]));
        self.encoded.preparation.push(fold);

        let bytes = self.cudnn.as_mut().map_or(0, |cudnn| cudnn.workspace(&problem));
        let workspace = self.workspace.take(bytes);
        let operands =
            Operands { biases: Some(biases), ..self.operands(pass, weights, workspace, bytes) };
        let fallback = std::mem::take(&mut self.task.actions);
        self.push_cudnn(Convolution { problem, operands, then: Vec::new(), fallback });
    }

    pub(super) fn conv_backward_data(
        &mut self,
        filter: &Filter,
        out_grad: &View,
        input_gradient: &Target,
    ) {
        if self.direct_backward_data(filter, out_grad, input_gradient) {
            return;
        }
        let (input, output) = (*input_gradient, out_grad.assign());
        self.convolve(Pass { direction: Direction::BackwardData, filter, input, output });
    }

    fn convolve(&mut self, pass: Pass<'_>) {
        let fallback = self.fallback(pass, self.parameter(pass.filter.weights), 1);
        let Some((problem, workspace_bytes)) = self.problem(pass) else {
            return self.launch(fallback);
        };
        let weights = self.packed_weights(pass, &problem);
        let workspace = self.workspace.take(workspace_bytes);
        let mut operands = self.operands(pass, weights, workspace, workspace_bytes);
        if pass.reads_parameters(&problem) {
            operands.trial_weights = self.workspace.take(problem.weights() * size_of::<f32>());
        }
        self.push_cudnn(Convolution {
            problem,
            operands,
            then: Vec::new(),
            fallback: vec![Action::Launch(Box::new(fallback))],
        });
    }

    /// Computes the gradient into scratch memory, then adds it to the `f32` gradient array.
    pub(super) fn conv_backward_weights(&mut self, filter: &Filter, input: &View, out_grad: &View) {
        self.task.stream_id = StreamId::Side;
        if self.direct_backward_weights(filter, input, out_grad) {
            return;
        }
        let (input, output) = (input.assign(), out_grad.assign());
        let pass = Pass { direction: Direction::BackwardWeights, filter, input, output };
        let [taps, channels] = pass.weight_shape();
        let gradients = self.gradient(filter.weights);
        let gradients = abi::Tensor::matrices(gradients, Element::F32, [1, taps, channels]);
        let grid = self.grid_1d((taps * channels).div_ceil(OCTET));
        let (add, scale) = (Launch::new(c"add_weight_gradients", grid).early(), self.loss_scale);
        let add = |staged: abi::Tensor| add.clone().with(staged).with(gradients).with(scale);

        let splits = pass.splits(self.device.multiprocessors);
        let staged = self.side_scratch(splits * taps * channels * size_of::<f32>());
        let sum = add(abi::Tensor::matrices(staged, Element::F32, [splits, taps, channels]));
        let fallback = [self.fallback(pass, staged, splits), sum];
        let fallback = Vec::from(fallback.map(|launch| Action::Launch(Box::new(launch))));
        let Some((problem, workspace_bytes)) = self.problem(pass) else {
            return self.task.actions.extend(fallback);
        };
        let [taps, channels] = padded_weight_shape(&problem);
        let bytes = (taps * channels * problem.element.bytes()).next_multiple_of(Plan::ALIGNMENT);
        let staged = self.side_scratch(bytes + workspace_bytes);
        let then = add(abi::Tensor::matrices(staged, problem.element, [1, taps, channels]));
        let operands = self.operands(pass, staged, staged + bytes as abi::Address, workspace_bytes);
        self.push_cudnn(Convolution { problem, operands, then: vec![then], fallback });
    }

    /// The pass as a cuDNN problem, and the bytes of its workspace.
    fn problem(&mut self, pass: Pass<'_>) -> Option<(Problem, usize)> {
        let problem = pass.problem()?;
        Some((problem, self.cudnn.as_mut()?.workspace(&problem)))
    }

    fn operands(
        &self,
        pass: Pass<'_>,
        weights: abi::Address,
        workspace: abi::Address,
        workspace_bytes: usize,
    ) -> Operands {
        let [input, output] = [pass.input, pass.output].map(|tensor| self.target(&tensor).data);
        Operands {
            weights,
            input,
            output,
            biases: None,
            workspace,
            workspace_bytes,
            trial_weights: weights,
        }
    }

    fn push_cudnn(&mut self, convolution: Convolution) {
        self.task.actions.push(Action::Convolve(Box::new(convolution)));
    }

    fn fallback(&self, pass: Pass<'_>, weights: abi::Address, splits: usize) -> Launch {
        let ([rows, columns, depth], groups) = (pass.gemm_shape(), pass.filter.groups);
        let grid = match pass.tiles() {
            Some([down, across]) => Grid::new([down, across, groups * splits], [THREADS, 1]),
            None => self.grid_1d(splits * groups * rows * columns),
        };
        let kernel = match pass.direction {
            Direction::Forward => c"convolve_forward",
            Direction::BackwardData => c"convolve_backward_data",
            Direction::BackwardWeights => c"convolve_backward_weights",
        };
        Launch::new(kernel, grid).with(abi::Convolution {
            input: self.target(&pass.input),
            output: self.target(&pass.output),
            weights,
            window: pass.filter.window.into(),
            groups: groups as u32,
            splits: splits as u32,
            rows: rows as u32,
            columns: columns as u32,
            depth: depth as u32,
            tiled: pass.tiles().is_some().into(),
        })
    }

    /// Reserves scratch memory that all weight gradients share, since they run one at a time.
    pub(super) fn side_scratch(&mut self, bytes: usize) -> abi::Address {
        let bytes = bytes.next_multiple_of(Plan::ALIGNMENT);
        self.side_scratch = self.side_scratch.max(bytes);
        let offset = (self.plan.prepared + self.plan.needs.prepared).saturating_sub(bytes);
        self.layout.block + offset as abi::Address
    }

    /// Returns the weights for cuDNN: the parameters themselves, or a padded and converted copy.
    fn packed_weights(&mut self, pass: Pass<'_>, problem: &Problem) -> abi::Address {
        let (source, [taps, channels]) = (self.parameter(pass.filter.weights), pass.weight_shape());
        let [padded_taps, stride] = padded_weight_shape(problem);
        if pass.reads_parameters(problem) {
            return source;
        }
        let weights = abi::Tensor::matrices(source, Element::F32, [1, taps, channels]);
        let key = |weights: &abi::Tensor| (weights.data, weights.width, weights.channels);
        if let Some(done) = self.packings.iter().find(|done| key(&done.weights) == key(&weights)) {
            return done.packed.data;
        }
        let address = self.prepared.take(padded_taps * stride * problem.element.bytes());
        let packed = abi::Tensor::matrices(address, problem.element, [1, padded_taps, stride]);
        let first_block = self.packing_blocks() as u32;
        self.packings.push(abi::Packing { weights, packed, first_block, unused: 0 });
        address
    }

    fn packing_blocks(&self) -> usize {
        self.packings.last().map_or(0, |abi::Packing { packed, first_block, .. }| {
            let floats = packed.width as usize * packed.stride as usize;
            *first_block as usize + floats.div_ceil(BLOCK_FLOATS)
        })
    }

    /// Adds the one launch that makes all the copies that `packed_weights` has promised.
    pub(super) fn pack_weights(&mut self) {
        let launch = Launch::new(c"pack_weights", Grid::of_blocks(self.packing_blocks()));
        let packings = std::mem::take(&mut self.packings);
        if !packings.is_empty() {
            let launch = launch.with(self.table(&packings)).with(packings.len() as u32);
            self.encoded.preparation.push(launch);
        }
    }

    /// Binarising depends only on the parameters, so it runs when they change, before packing.
    pub(super) fn binarize(&mut self, weights: Param, binary: Param, filters: usize) {
        let launch = Launch::new(c"binarize", Grid::new([filters, 1, 1], [32, 1]))
            .with(self.parameter(weights))
            .with(self.parameter(binary))
            .with((weights.len / filters) as u32);
        self.encoded.preparation.push(launch);
    }
}
