//! Which modules a checkpoint may hold, and the reading of their attributes.

use super::conv::ACTIVATIONS;
use crate::error::{Error, Result};
use crate::format::pickle::Value;
use crate::format::pytorch::{Module, Tensor};
use crate::format::text::quote;
use std::fmt::Display;

const LAYERS: [&str; 16] = [
    "Conv",
    "DWConv",
    "Focus",
    "Bottleneck",
    "C3",
    "C3k",
    "C2f",
    "C3k2",
    "C2PSA",
    "SPP",
    "SPPF",
    "Concat",
    "Upsample",
    "MaxPool2d",
    "Identity",
    "Detect",
];

/// A class of the same name from any other package may compute something else.
const PACKAGES: [&str; 7] = [
    "ultralytics.nn.tasks",
    "ultralytics.nn.modules",
    "ultralytics.nn.modules.conv",
    "ultralytics.nn.modules.block",
    "ultralytics.nn.modules.head",
    "models.common",
    "models.yolo",
];

const OTHER_TASKS: [(&str, &str); 4] = [
    ("SegmentationModel", "segment"),
    ("PoseModel", "pose"),
    ("OBBModel", "obb"),
    ("ClassificationModel", "classify"),
];

/// The layers of a detector, once every module in them is known and stands where it belongs.
pub fn layers<'m>(root: &'m Module<'m>) -> Result<Vec<&'m Module<'m>>> {
    if !is_one_of(root, &["DetectionModel", "Model"]) {
        let task = OTHER_TASKS.iter().find(|(class, _)| *class == root.class);
        let task = task.map_or_else(String::new, |(_, task)| format!(" for the task `{task}`"));
        let cause = format!("the model is a {}{task}, which is not supported", class_name(root));
        return Err(Error::new(cause).remedy("use a detector of YOLOv5, v5u, v8, 11 or 26"));
    }
    let layers = members(child(root, "model")?)?;
    for layer in &layers {
        check(layer, if is_container(layer) { &["Bottleneck"] } else { &LAYERS })?;
    }
    Ok(layers)
}

/// Checks that `module` has one of `classes` or is a container of such, and likewise below it.
fn check(module: &Module<'_>, classes: &[&str]) -> Result<()> {
    if is_container(module) {
        return members(module)?.into_iter().try_for_each(|member| check(member, classes));
    } else if !is_one_of(module, classes) {
        let (place, class) = (quote(&module.name), class_name(module));
        let error = Error::new(format!("{place} is a {class}, which is not supported there"));
        return Err(error.remedy(match classes {
            [] => "use a model whose blocks have no added parts".to_owned(),
            _ => format!("use a model that has one of {}", classes.join(", ")),
        }));
    }
    let activations = ACTIVATIONS.map(|(class, _)| class);
    module.children.iter().try_for_each(|&(key, ref child)| {
        let classes: &[&str] = match (module.class, key) {
            ("Conv" | "DWConv" | "DFL", "conv") | ("Detect", "m") => &["Conv2d"],
            ("Conv" | "DWConv", "bn") => &["BatchNorm2d", "SyncBatchNorm"],
            ("Conv" | "DWConv", "act") => &activations,
            ("Detect", "cv2" | "cv3" | "one2one_cv2" | "one2one_cv3") => {
                &["Conv", "DWConv", "Conv2d"]
            }
            ("Detect", "dfl") => &["DFL", "Identity"],
            (_, "cv1" | "cv2" | "cv3")
            | ("Focus", "conv")
            | ("PSABlock", "ffn")
            | ("Attention", "qkv" | "proj" | "pe") => &["Conv", "DWConv"],
            ("C3" | "C3k", "m") => &["Bottleneck"],
            ("C2f" | "C3k2", "m") => &["Bottleneck", "C3k", "PSABlock"],
            ("C2PSA", "m") => &["PSABlock"],
            ("PSABlock", "attn") => &["Attention"],
            ("SPP" | "SPPF", "m") => &["MaxPool2d"],
            _ => &[],
        };
        check(child, classes)
    })
}

fn has_known_package(module: &Module<'_>) -> bool {
    // YOLOv5's package for pip has the repository's modules under `yolov5`.
    let package = module.package.strip_prefix("yolov5.").unwrap_or(module.package);
    package.starts_with("torch.nn.modules.") || PACKAGES.contains(&package)
}

fn is_one_of(module: &Module<'_>, classes: &[&str]) -> bool {
    classes.contains(&module.class) && has_known_package(module)
}

fn is_container(module: &Module<'_>) -> bool {
    is_one_of(module, &["Sequential", "ModuleList"])
}

fn class_name(module: &Module<'_>) -> String {
    if has_known_package(module) {
        quote(module.class)
    } else {
        format!("{} of {}", quote(module.class), quote(module.package))
    }
}

/// `fault` goes on from the module's name, as in "has no `stride`".
pub fn unsupported(module: &Module<'_>, fault: impl Display) -> Error {
    let place = if module.name.is_empty() { "the model".to_owned() } else { quote(&module.name) };
    Error::new(format!("{place}, a {}, {fault}", class_name(module)))
        .remedy("use a model whose blocks are built as those of YOLOv5, v5u, v8, 11 or 26")
}

/// The modules of a container, which must be numbered in the order in which they run.
pub fn members<'m>(container: &'m Module<'m>) -> Result<Vec<&'m Module<'m>>> {
    let mut keys = container.children.iter().enumerate();
    if !is_container(container) || keys.any(|(index, (key, _))| *key != index.to_string()) {
        return Err(unsupported(container, "is not a numbered list of modules"));
    }
    Ok(container.children.iter().map(|(_, member)| member).collect())
}

/// The module at a dotted `path` below `module`.
pub fn child<'m>(module: &'m Module<'m>, path: &str) -> Result<&'m Module<'m>> {
    let found = path.split('.').try_fold(module, |parent, key| parent.child(key));
    found.ok_or_else(|| unsupported(module, format!("has no `{path}`")))
}

pub fn tensor<'m>(module: &'m Module<'m>, key: &str) -> Result<&'m Tensor> {
    module.tensor(key).ok_or_else(|| unsupported(module, format!("has no `{key}`")))
}

/// An attribute, as `read` converts it.
pub fn attribute<'m, T>(
    module: &Module<'m>,
    name: &str,
    read: impl FnOnce(Value<'m>) -> Option<T>,
) -> Result<T> {
    let value = module.attribute(name).and_then(read);
    value.ok_or_else(|| unsupported(module, format!("has no `{name}` that is supported")))
}

/// An attribute that is false if it is absent.
pub fn flag(module: &Module<'_>, name: &str) -> Result<bool> {
    match module.attribute(name) {
        Some(_) => Ok(attribute(module, name, Value::int)? != 0),
        None => Ok(false),
    }
}

/// A whole number that is the same down and across: one value, or a pair of equal ones.
pub fn square(module: &Module<'_>, name: &str) -> Result<usize> {
    let whole = |value: Value<'_>| {
        let number = value.number()?;
        (number == f64::from(number as u16)).then_some(number as usize)
    };
    attribute(module, name, |value| {
        let Some(mut pair) = value.sequence() else { return whole(value) };
        let [down, across] = [(); 2].map(|()| pair.next().and_then(whole));
        down.filter(|_| down == across)
    })
}
