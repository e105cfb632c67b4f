//! The tree of `torch.nn.Module`s in a pickle.

use super::Tensor;
use super::archive::damaged;
use crate::error::{Error, Result};
use crate::format::limits;
use crate::format::pickle::Value;
use std::collections::HashSet;

/// Bytes in the name of a module or tensor, its parents' included. This also ends a cycle.
const MAX_NAME_BYTES: usize = 200;

pub struct Module<'a> {
    /// The keys that lead to it from the root, joined by dots.
    pub name: String,
    /// The Python module of its class, such as `torch.nn.modules.conv`.
    pub package: &'a str,
    pub class: &'a str,
    /// Its own parameters and buffers.
    pub tensors: Vec<(&'a str, Tensor)>,
    pub children: Vec<(&'a str, Self)>,
    object: Value<'a>,
}

impl<'a> Module<'a> {
    pub fn read(root: Value<'a>) -> Result<Self> {
        if root.get("_modules").is_some() {
            return Walk::default().module(root, String::new());
        }
        let has_tensors =
            |dict: Value| dict.entries().any(|(_, value)| Tensor::parse(value).is_ok());
        Err(if has_tensors(root) || root.get("state_dict").is_some_and(has_tensors) {
            Error::new(
                "this is a bare state dict: it has weights, but does not say of what network",
            )
            .remedy("use a checkpoint that training wrote, such as best.pt")
        } else {
            Error::new("this PyTorch file holds no model")
                .remedy("use a checkpoint of Ultralytics or YOLOv5, such as best.pt")
        })
    }

    /// An attribute, unless it is `None`.
    pub fn attribute(&self, name: &str) -> Option<Value<'a>> {
        self.object.get(name)
    }

    pub fn child(&self, key: &str) -> Option<&Self> {
        self.children.iter().find_map(|(name, child)| (*name == key).then_some(child))
    }

    pub fn tensor(&self, key: &str) -> Option<&Tensor> {
        self.tensors.iter().find_map(|(name, tensor)| (*name == key).then_some(tensor))
    }

    /// This module and all below it, parents first.
    pub fn descendants(&self) -> Vec<&Self> {
        let (mut found, mut pending) = (Vec::new(), vec![self]);
        while let Some(module) = pending.pop() {
            found.push(module);
            pending.extend(module.children.iter().rev().map(|(_, child)| child));
        }
        found
    }

    /// The tensors of this module and all below it, with the names of PyTorch's `state_dict`.
    pub fn named_tensors(&self) -> Vec<(String, &Tensor)> {
        let of_each = self.descendants().into_iter().flat_map(|module| {
            module.tensors.iter().map(|(key, tensor)| (join(&module.name, key), tensor))
        });
        of_each.collect()
    }
}

fn join(parent: &str, key: &str) -> String {
    if parent.is_empty() { key.to_owned() } else { format!("{parent}.{key}") }
}

/// What has been visited. A shared value counts each time, so sharing cannot multiply the work.
#[derive(Default)]
struct Walk {
    members: usize,
    attributes: usize,
}

impl Walk {
    fn module<'a>(&mut self, object: Value<'a>, name: String) -> Result<Module<'a>> {
        let malformed = || damaged("a module has no class or no attributes");
        let ((package, class), state) = object.class().zip(object.state()).ok_or_else(malformed)?;
        self.attributes += state.entries().len() + object.entries().len();
        limits::check(self.attributes, limits::MODULE_ATTRIBUTES, "attributes of modules")?;
        let (mut tensors, mut children) = (Vec::new(), Vec::new());
        for dict in ["_parameters", "_buffers"] {
            for (key, value) in self.members(object.get(dict), &name)? {
                tensors.push((key, Tensor::parse(value)?));
            }
        }
        for (key, value) in self.members(object.get("_modules"), &name)? {
            children.push((key, self.module(value, join(&name, key))?));
        }
        Ok(Module { name, package, class, tensors, children, object })
    }

    /// The entries of a dict of tensors or modules, without those that are `None`.
    fn members<'a>(
        &mut self,
        dict: Option<Value<'a>>,
        parent: &str,
    ) -> Result<Vec<(&'a str, Value<'a>)>> {
        let Some(entries) = dict.map(Value::entries) else { return Ok(Vec::new()) };
        self.members += entries.len();
        limits::check(self.members, limits::MODULE_MEMBERS, "modules and tensors")?;
        let mut keys = HashSet::new();
        let member = |(key, value): (Value<'a>, _)| match key.text() {
            Some(key) if parent.len() + key.len() >= MAX_NAME_BYTES => Err(damaged(format!(
                "a module contains itself, or has a name of more than {MAX_NAME_BYTES} bytes"
            ))),
            Some(key) if !key.is_empty() && !key.contains('.') && keys.insert(key) => {
                Ok((key, value))
            }
            _ => Err(damaged("a module or a tensor has no valid name of its own")),
        };
        entries.filter(|(_, value)| !value.is_none()).map(member).collect()
    }
}
