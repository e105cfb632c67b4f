//! Writes tiny checkpoints as PyTorch would, for tests to change and import.

#![allow(dead_code, reason = "each crate that includes this file uses a part of it")]

use std::collections::HashMap;
use std::io::{Cursor, Write};

const BLOCKS: &str = "ultralytics.nn.modules.block";

/// A Python value.
#[derive(Clone)]
pub enum Py {
    None,
    Int(i64),
    Float(f64),
    Text(String),
    Tuple(Vec<Py>),
    Dict(Vec<(Py, Py)>),
    /// A class as `package name`, and the dict of attributes.
    Object(String, Box<Py>),
    Tensor(View),
}

#[derive(Clone)]
pub struct View {
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
    pub values: Vec<f32>,
}

impl From<usize> for Py {
    fn from(count: usize) -> Self {
        Self::Int(count as i64)
    }
}

impl From<&str> for Py {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

pub fn dict<'a>(entries: impl IntoIterator<Item = (&'a str, Py)>) -> Py {
    Py::Dict(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
}

pub fn ints(values: &[i64]) -> Py {
    Py::Tuple(values.iter().map(|&value| Py::Int(value)).collect())
}

pub fn tensor(shape: &[usize], value: impl Fn(usize) -> f32) -> Py {
    let strides = (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect();
    let values = (0..shape.iter().product()).map(value).collect();
    Py::Tensor(View { shape: shape.to_vec(), strides, values })
}

/// Values within ±0.5 that 16 bits hold exactly.
pub fn noise(shape: &[usize]) -> Py {
    tensor(shape, |index| ((index * index + 7 * index + shape[0]) % 61) as f32 / 64.0 - 0.5)
}

pub fn module(class: &str, children: Vec<(&str, Py)>) -> Py {
    let attributes =
        [("_parameters", dict([])), ("_buffers", dict([])), ("_modules", dict(children))];
    Py::Object(class.to_owned(), Box::new(dict(attributes)))
}

fn block(class: &str, children: Vec<(&str, Py)>) -> Py {
    module(&format!("{BLOCKS} {class}"), children)
}

pub fn torch(class: &str) -> Py {
    module(&format!("torch.nn.modules.any {class}"), Vec::new())
}

pub fn list(members: impl IntoIterator<Item = Py>) -> Py {
    let numbered = members.into_iter().enumerate();
    numbered.fold(torch("Sequential"), |list, (at, member)| {
        list.with(&format!("_modules.{at}"), member)
    })
}

fn conv2d(input: usize, filters: usize, size: usize) -> Py {
    let pair = |value: usize| ints(&[value as i64; 2]);
    torch("Conv2d")
        .with("_parameters.weight", noise(&[filters, input, size, size]))
        .with("_parameters.bias", Py::None)
        .with("stride", pair(1))
        .with("padding", pair(size / 2))
        .with("dilation", pair(1))
        .with("groups", 1)
}

fn predictor(input: usize, filters: usize) -> Py {
    conv2d(input, filters, 1).with("_parameters.bias", tensor(&[filters], |row| row as f32 / 8.0))
}

pub fn conv(input: usize, filters: usize, size: usize) -> Py {
    let norm = torch("BatchNorm2d")
        .with("_parameters.weight", tensor(&[filters], |_| 1.5))
        .with("_parameters.bias", noise(&[filters]))
        .with("_buffers.running_mean", tensor(&[filters], |_| 0.25))
        .with("_buffers.running_var", tensor(&[filters], |_| 2.0))
        .with("eps", Py::Float(0.001));
    block(
        "Conv",
        vec![("conv", conv2d(input, filters, size)), ("bn", norm), ("act", torch("SiLU"))],
    )
}

fn linear(input: usize, filters: usize, size: usize) -> Py {
    conv(input, filters, size).with("act", torch("Identity"))
}

fn c3k2() -> Py {
    let unit =
        block("Bottleneck", vec![("cv1", conv(4, 2, 3)), ("cv2", conv(2, 4, 3))]).with("add", 1);
    let units = list([unit.clone(), unit]);
    block("C3k2", vec![("cv1", conv(8, 8, 1)), ("cv2", conv(16, 8, 1)), ("m", units)])
}

fn sppf() -> Py {
    let pool = torch("MaxPool2d").with("kernel_size", 5).with("stride", 1).with("padding", 2);
    let pool = pool.with("dilation", 1);
    block("SPPF", vec![("cv1", linear(8, 4, 1)), ("cv2", conv(16, 8, 1)), ("m", pool)])
}

fn c2psa() -> Py {
    let positions = linear(1, 4, 3).with("conv.groups", 4);
    let parts = vec![("qkv", linear(4, 8, 1)), ("proj", linear(4, 4, 1)), ("pe", positions)];
    let attention = block("Attention", parts).with("num_heads", 1).with("head_dim", 4);
    let attention = attention.with("key_dim", 2).with("scale", Py::Float(0.5_f64.sqrt()));
    let ffn = list([conv(4, 8, 1), linear(8, 4, 1)]);
    let unit = block("PSABlock", vec![("attn", attention), ("ffn", ffn)]).with("add", 1);
    block("C2PSA", vec![("cv1", conv(8, 8, 1)), ("cv2", conv(8, 8, 1)), ("m", list([unit]))])
}

fn anchor_free_head(classes: usize) -> Py {
    let branches = |width, outputs| {
        let level = list([conv(8, width, 3), conv(width, width, 3), predictor(width, outputs)]);
        list([level.clone(), level])
    };
    let bins = conv2d(2, 1, 1).with("weight", tensor(&[1, 2, 1, 1], |bin| bin as f32));
    let (dfl, for_classes) =
        (block("DFL", vec![("conv", bins)]), branches(classes.max(8), classes));
    block("Detect", vec![("cv2", branches(4, 8)), ("cv3", for_classes), ("dfl", dfl)])
}

fn head_with_anchors(classes: usize) -> Py {
    let level = predictor(8, 2 * (5 + classes));
    let head = module("models.yolo Detect", vec![("m", list([level.clone(), level]))]);
    head.with("_buffers.anchors", tensor(&[2, 2, 2], |side| 1.25 + side as f32))
}

/// A finished run's checkpoint, with ten layers and levels at strides 8 and 16.
pub fn detector(names: &[&str]) -> Py {
    checkpoint(anchor_free_head(names.len()), names)
}

pub fn detector_with_anchors(names: &[&str]) -> Py {
    checkpoint(head_with_anchors(names.len()), names)
}

fn checkpoint(head: Py, names: &[&str]) -> Py {
    let strided = |input, stride| conv(input, 8, 3).with("conv.stride", ints(&[stride; 2]));
    let upsample = torch("Upsample").with("mode", "nearest").with("scale_factor", Py::Float(2.0));
    let chain = [strided(3, 4), strided(8, 2), c3k2(), strided(8, 2), sppf(), c2psa(), upsample];
    let rest = [
        block("Concat", Vec::new()).with("d", 1).with("f", ints(&[-1, 2])),
        conv(16, 8, 1).with("f", Py::Int(-1)),
        head.with("f", ints(&[8, 5])).with("stride", tensor(&[2], |level| (8 << level) as f32)),
    ];
    let layers = list(chain.map(|layer| layer.with("f", Py::Int(-1))).into_iter().chain(rest));
    let names = names.iter().enumerate().map(|(class, &name)| (class.into(), name.into()));
    let model = module("ultralytics.nn.tasks DetectionModel", vec![("model", layers)]);
    dict([
        ("model", model.with("names", Py::Dict(names.collect()))),
        ("ema", Py::None),
        ("license", "A licence for tests".into()),
        ("train_args", dict([("imgsz", 60.into())])),
    ])
}

impl Py {
    /// The value at a dotted path of keys, attributes, modules and tensors. A new key is added.
    pub fn at(&mut self, path: &str) -> &mut Self {
        path.split('.').fold(self, Self::entry)
    }

    fn entry(&mut self, key: &str) -> &mut Self {
        let find = |entries: &[(Self, Self)]| {
            entries.iter().position(|(name, _)| matches!(name, Self::Text(name) if name == key))
        };
        let entries = match self {
            Self::Object(_, attributes) => return attributes.entry(key),
            Self::Dict(entries) => entries,
            _ => panic!("{key} is looked for in a value that has no keys"),
        };
        let holds_key = |(name, members): &(Self, Self)| match (name, members) {
            (Self::Text(name), Self::Dict(members)) => {
                name.starts_with('_') && find(members).is_some()
            }
            _ => false,
        };
        if let Some(holder) = entries.iter().position(holds_key) {
            return entries[holder].1.entry(key);
        }
        let index = find(entries).unwrap_or_else(|| {
            entries.push((key.into(), Self::None));
            entries.len() - 1
        });
        &mut entries[index].1
    }

    pub fn with(mut self, path: &str, value: impl Into<Self>) -> Self {
        *self.at(path) = value.into();
        self
    }

    pub fn with_class(mut self, path: &str, class: &str) -> Self {
        let Self::Object(name, _) = self.at(path) else { panic!("{path} is no object") };
        *name = class.to_owned();
        self
    }

    pub fn view(&mut self, path: &str) -> &mut View {
        let Self::Tensor(view) = self.at(path) else { panic!("{path} is no tensor") };
        view
    }

    /// The pickle, and the one storage of 16-bit floats that all its tensors are views of.
    pub fn pickle(&self) -> (Vec<u8>, Vec<u8>) {
        let mut first = Pickler::default();
        first.value(self);
        let mut pickler = Pickler { elements: first.storage.len() / 2, ..Pickler::default() };
        pickler.value(self);
        ([b"\x80\x02", &pickler.bytes[..], b"."].concat(), pickler.storage)
    }

    /// The content of a `.pt`.
    pub fn saved(&self) -> Vec<u8> {
        let (pickle, storage) = self.pickle();
        archive(&[("data.pkl", &pickle), ("data/0", &storage)])
    }
}

pub fn archive(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        zip.start_file(format!("best/{name}"), zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// Overwrites a field, at `offset`, of each entry in the index of a zip archive.
pub fn patch_index(archive: &mut [u8], offset: usize, field: &[u8]) {
    for start in 0..archive.len() {
        if archive[start..].starts_with(b"PK\x01\x02") {
            archive[start + offset..][..field.len()].copy_from_slice(field);
        }
    }
}

#[derive(Default)]
struct Pickler {
    bytes: Vec<u8>,
    storage: Vec<u8>,
    /// The length that the storage will have.
    elements: usize,
    memo: HashMap<Vec<u8>, u8>,
}

impl Pickler {
    fn value(&mut self, value: &Py) {
        match value {
            Py::None => self.put(b"N"),
            &Py::Int(int @ 0..256) => self.put(&[b'K', int as u8]),
            &Py::Int(int) => self.put(&[&b"\x8a\x08"[..], &int.to_le_bytes()].concat()),
            Py::Float(float) => self.put(&[&b"G"[..], &float.to_be_bytes()].concat()),
            Py::Text(text) => {
                self.shared(
                    [b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat(),
                );
            }
            Py::Tuple(values) => self.marked(values, b"t"),
            Py::Dict(entries) => {
                self.put(b"}");
                self.marked(entries.iter().flat_map(|(key, value)| [key, value]), b"u");
            }
            Py::Object(class, attributes) => {
                self.global(class);
                self.put(b")\x81");
                self.value(attributes);
                self.put(b"b");
            }
            Py::Tensor(view) => self.tensor(view),
        }
    }

    fn tensor(&mut self, view: &View) {
        self.global("torch._utils _rebuild_tensor_v2");
        self.put(b"((");
        self.value(&"storage".into());
        self.global("torch HalfStorage");
        self.values(&["0".into(), "cpu".into(), self.elements.into()]);
        self.put(b"tQ");
        let tuple =
            |counts: &[usize]| Py::Tuple(counts.iter().map(|&count| count.into()).collect());
        self.values(&[(self.storage.len() / 2).into(), tuple(&view.shape), tuple(&view.strides)]);
        self.put(b"tR");
        self.storage.extend(view.values.iter().flat_map(|&v| half::f16::from_f32(v).to_le_bytes()));
    }

    fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
    }

    fn values<'a>(&mut self, values: impl IntoIterator<Item = &'a Py>) {
        values.into_iter().for_each(|value| self.value(value));
    }

    fn marked<'a>(&mut self, values: impl IntoIterator<Item = &'a Py>, opcode: &[u8]) {
        self.put(b"(");
        self.values(values);
        self.put(opcode);
    }

    fn global(&mut self, class: &str) {
        self.shared(format!("c{}\n", class.replacen(' ', "\n", 1)).into_bytes());
    }

    /// Writes an opcode the first time, and later refers to its value.
    fn shared(&mut self, opcode: Vec<u8>) {
        if let Some(&key) = self.memo.get(&opcode) {
            return self.put(&[b'h', key]);
        }
        self.put(&opcode);
        if let Ok(key) = u8::try_from(self.memo.len()) {
            self.put(&[b'q', key]);
            self.memo.insert(opcode, key);
        }
    }
}
