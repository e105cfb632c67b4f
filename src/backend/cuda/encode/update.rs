//! Builds the kernel launches of the optimiser's step, which `ops::Update` specifies.

use super::{Address, Encoder, Grid, Launch, SIDE, abi};
use crate::backend::Store;
use crate::backend::cuda::launch::BLOCK_FLOATS;
use crate::ops::{Adam, Element, Optimizer, Param, Trainable, Update, muon};
use std::cmp::Reverse;

/// The side of a tile of a product of `f16` matrices, as in `kernels/muon.cuh`.
const HALF_SIDE: usize = 128;

impl Encoder<'_> {
    pub(super) fn update(&mut self, update: &Update) {
        let (table, blocks) = self.trainables(update);
        let optimizer = self.optimizer(update, &table, blocks);
        let (scalars, grid) = (self.layout.scalars, Grid::of_blocks(blocks));
        let begin = Launch::new(c"begin_update", Grid::of_blocks(1)).with(optimizer).with(scalars);
        let (sums, is_loss) = (self.layout.float(Store::Losses, 0), self.table(&update.is_loss));
        self.launch(begin.with(sums).with(is_loss).with(update.is_loss.len() as u32));
        if blocks > 0 {
            self.launch(Launch::new(c"check_gradients", grid).with(optimizer));
            if update.max_norm.is_finite() {
                let first_rolling = table.get(update.tensors.len());
                let stepped = first_rolling.map_or(blocks as u32, |entry| entry.first_block);
                let choose = Launch::new(c"choose_clipping", Grid::of_blocks(1));
                self.launch(choose.with(optimizer).with(stepped));
            }
            let orthogonal = self.orthogonalize(update, optimizer, grid);
            let apply = Launch::new(c"apply_gradients", grid);
            self.launch(apply.with(optimizer).with(scalars).with(orthogonal));
        }
        if self.device.element == Element::F16 {
            let adjust = Launch::new(c"adjust_loss_scale", Grid::SINGLE);
            let adjust = adjust.with(self.layout.loss_scale).with(optimizer.skipped);
            self.launch(adjust.with(update.max_loss_scale));
        }
    }

    fn optimizer(
        &mut self,
        update: &Update,
        table: &[abi::Trainable],
        blocks: usize,
    ) -> abi::Optimizer {
        // The numbers are those of `Rule` in `kernels/update.cuh`.
        let (rule, adam) = match update.optimizer {
            Optimizer::Sgd => (0, None),
            Optimizer::Adam(adam) => (1, Some(adam)),
            Optimizer::AdamW(adam) => (2, Some(adam)),
            Optimizer::Nesterov | Optimizer::MuSgd => (3, None),
        };
        let Adam { b1, b2, epsilon } = adam.unwrap_or(Adam { b1: 0.0, b2: 0.0, epsilon: 0.0 });
        let address_of = |store| self.layout.float(store, 0);
        abi::Optimizer {
            parameters: address_of(Store::Parameters),
            gradients: address_of(Store::Gradients),
            momentum: address_of(Store::Momentum),
            variance: adam.map_or(0, |_| address_of(Store::Variance)),
            average: if update.average { address_of(Store::Average) } else { 0 },
            skipped: address_of(Store::Outcome),
            squares: self.workspace.take(blocks * size_of::<f64>()),
            clipping: self.workspace.take(size_of::<f32>()),
            table: self.table(table),
            entries: table.len() as u32,
            rule,
            b1,
            b2,
            epsilon,
            max_norm: update.max_norm,
        }
    }

    /// Lists the tensors to update, and returns the number of thread blocks that cover them.
    fn trainables(&mut self, update: &Update) -> (Vec<abi::Trainable>, usize) {
        let mut blocks = 0;
        let mut table_entry = |param: Param| {
            self.task.gradients.push(param.range());
            let (offset, length) = (param.offset as u64, param.len as u32);
            let first_block = blocks as u32;
            blocks += param.len.div_ceil(BLOCK_FLOATS);
            abi::Trainable { offset, length, first_block, ..abi::Trainable::default() }
        };
        let learned = update.tensors.iter().map(|tensor| abi::Trainable {
            rate: tensor.rate,
            bias_rate: tensor.bias_rate,
            decay: tensor.decay,
            max_update: tensor.max_update,
            max_value: tensor.max_value,
            muon_rate: if update.is_orthogonalized(tensor) { muon::RATE } else { 0.0 },
            repeats: tensor.repeats,
            ..table_entry(tensor.param)
        });
        let mut table: Vec<_> = learned.collect();
        table.extend(
            update.rolling.iter().map(|&param| abi::Trainable { rolling: 1, ..table_entry(param) }),
        );
        (table, blocks)
    }

    /// Queues Muon's iterations. Returns the address of their result, or null without matrices.
    fn orthogonalize(&mut self, update: &Update, optimizer: abi::Optimizer, grid: Grid) -> Address {
        let Some(end) = update.matrices().map(|tensor| tensor.param.range().end).max() else {
            return 0;
        };
        let element = if self.device.element == Element::F32 { Element::F32 } else { Element::F16 };
        let mut reserve = |count: usize, element: Element| Array {
            start: self.workspace.take(count * element.bytes()),
            element,
        };
        // The first and the last X are `f32`, and lie in `exact`.
        let (exact, mut next) = (reserve(end, Element::F32), reserve(end, element));
        let halves = (element == Element::F16).then(|| reserve(end, element));
        let mut reserve_squares = |tensor: &Trainable| {
            let side = tensor.matrix_shape().into_iter().min().unwrap_or(0);
            [(); 2].map(|()| reserve(side * side, element))
        };
        let squares: Vec<_> = update.matrices().map(&mut reserve_squares).collect();

        let momenta = self.layout.float(Store::MuonMomentum, 0);
        let begin = Launch::new(c"begin_muon", grid).with(optimizer).with(self.layout.scalars);
        self.launch(begin.with(momenta).with(exact.start));
        let normalize = Launch::new(c"normalize_matrices", grid).with(optimizer).with(exact.start);
        self.launch(normalize.with(halves.map_or(0, |array| array.start)).with(muon::EPSILON));
        let mut x = halves.unwrap_or(exact);
        for iteration in 1..=muon::ITERATIONS {
            if iteration == muon::ITERATIONS && halves.is_some() {
                next = exact;
            }
            let products = |(tensor, &squares)| iteration_products(tensor, [x, next], squares);
            let products: Vec<_> = update.matrices().zip(&squares).map(products).collect();
            for stage in 0..3 {
                let products = products.iter().map(|all| all[stage]).collect();
                self.multiply_matrices(products, element, optimizer.skipped);
            }
            (x, next) = (next, x);
        }
        x.start
    }

    /// Launches products whose factors are all of `element`.
    fn multiply_matrices(
        &mut self,
        mut table: Vec<abi::MatrixProduct>,
        element: Element,
        skipped: Address,
    ) {
        let (kernel, side) = match element {
            Element::F32 => (c"multiply_matrices", SIDE),
            _ => (c"multiply_half_matrices", HALF_SIDE),
        };
        // The blocks that take longest start first.
        table.sort_by_key(|product| Reverse(product.depth));
        let mut blocks = 0;
        for product in &mut table {
            let tiles = |extent: u32| (extent as usize).div_ceil(side);
            product.first_block = blocks as u32;
            blocks += tiles(product.rows) * tiles(product.columns);
        }
        let launch = Launch::new(kernel, Grid::of_blocks(blocks));
        let launch = launch.with(self.table(&table)).with(table.len() as u32);
        self.launch(launch.with(skipped));
    }
}

#[derive(Clone, Copy)]
struct Array {
    start: Address,
    element: Element,
}

impl Array {
    fn from(self, index: usize) -> Self {
        Self { start: self.start + (index * self.element.bytes()) as Address, ..self }
    }
}

/// One Newton-Schulz iteration: the smaller Gram matrix, its polynomial, and the next X. `arrays`
/// hold every X and every next X, laid out like the parameters.
fn iteration_products(
    tensor: &Trainable,
    arrays: [Array; 2],
    [gram, polynomial]: [Array; 2],
) -> [abi::MatrixProduct; 3] {
    let [rows, columns] = tensor.matrix_shape().map(|side| side as u32);
    let (short, long) = (rows.min(columns), rows.max(columns));
    let [x, next] = arrays.map(|array| array.from(tensor.param.offset));
    let rows_of_x = abi::Factor { data: x.start, line_step: columns, depth_step: 1 };
    let columns_of_x = abi::Factor { data: x.start, line_step: 1, depth_step: columns };
    let symmetric =
        |array: Array| abi::Factor { data: array.start, line_step: short, depth_step: 1 };
    let product = |[left, right]: [abi::Factor; 2], to: Array, [rows, columns, depth]: [u32; 3]| {
        let (result, result_element) = (to.start, to.element as u32);
        let plain = abi::MatrixProduct { of_product: 1.0, ..abi::MatrixProduct::default() };
        abi::MatrixProduct { left, right, result, result_element, rows, columns, depth, ..plain }
    };
    let (long_lines, last_factors) = match rows <= columns {
        true => (rows_of_x, [symmetric(polynomial), columns_of_x]),
        false => (columns_of_x, [rows_of_x, symmetric(polynomial)]),
    };
    let [of_identity, of_left, of_product] = muon::POLYNOMIAL;
    let square = product([symmetric(gram); 2], polynomial, [short; 3]);
    [
        product([long_lines; 2], gram, [short, short, long]),
        abi::MatrixProduct { of_product, of_left, of_identity, ..square },
        product(last_factors, next, [rows, columns, short]),
    ]
}
