//! Reads a Python pickle as data. Nothing is imported or called: a call becomes a record of its
//! function and arguments.
//!
//! Values lie in one flat list and refer to each other by index. So sharing, cycles and depth cost
//! nothing here, and whoever walks the values must bound that walk.

mod parser;
#[cfg(test)]
mod tests;

use crate::error::Result;

/// An index into `Pickle::items`.
type Id = u32;

enum Item {
    None,
    Int(i64),
    Float(f64),
    Text(Box<str>),
    /// A tuple, a list or a set.
    Sequence(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    Global {
        module: Id,
        name: Id,
    },
    Call(Box<Call>),
    /// A reference to data outside the pickle.
    Persistent(Id),
    /// Bytes, or an integer of more than 64 bits.
    Opaque,
}

/// The call of a function or a class, and what the pickle then put into the result.
struct Call {
    function: Id,
    arguments: Id,
    state: Option<Id>,
    /// Keys and values in turn, as an `OrderedDict` gets them.
    entries: Vec<Id>,
}

pub struct Pickle {
    items: Vec<Item>,
    root: Id,
}

impl Pickle {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        parser::parse(bytes)
    }

    pub fn root(&self) -> Value<'_> {
        Value { items: &self.items, id: self.root }
    }
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    items: &'a [Item],
    id: Id,
}

impl<'a> Value<'a> {
    fn item(self) -> &'a Item {
        &self.items[self.id as usize]
    }

    fn at(self, id: Id) -> Self {
        Self { id, ..self }
    }

    fn call(self) -> Option<&'a Call> {
        if let Item::Call(call) = self.item() { Some(call) } else { None }
    }

    pub fn is_none(self) -> bool {
        matches!(self.item(), Item::None)
    }

    /// `False` and `True` are 0 and 1, as in Python.
    pub fn int(self) -> Option<i64> {
        if let Item::Int(int) = *self.item() { Some(int) } else { None }
    }

    pub fn count(self) -> Option<usize> {
        self.int()?.try_into().ok()
    }

    pub fn number(self) -> Option<f64> {
        match *self.item() {
            Item::Float(float) => Some(float),
            _ => self.int().map(|int| int as f64),
        }
    }

    pub fn text(self) -> Option<&'a str> {
        if let Item::Text(text) = self.item() { Some(text) } else { None }
    }

    /// The elements of a tuple, a list or a set.
    pub fn sequence(self) -> Option<impl ExactSizeIterator<Item = Self> + Clone> {
        let Item::Sequence(ids) = self.item() else { return None };
        Some(ids.iter().map(move |&id| self.at(id)))
    }

    /// The keys and values of a dict, ordered or plain. Any other value has none.
    pub fn entries(self) -> impl DoubleEndedIterator<Item = (Self, Self)> + ExactSizeIterator {
        let ids: &[Id] = match self.item() {
            Item::Dict(ids) => ids,
            Item::Call(call) => &call.entries,
            _ => &[],
        };
        ids.as_chunks().0.iter().map(move |&[key, value]| (self.at(key), self.at(value)))
    }

    /// The dict of an object's attributes.
    pub fn state(self) -> Option<Self> {
        Some(self.at(self.call()?.state?))
    }

    /// An object's attribute or a dict's value, unless that is `None`. The search is linear.
    pub fn get(self, key: &str) -> Option<Self> {
        let attributes = self.state().into_iter().flat_map(Self::entries);
        let (_, value) = attributes.chain(self.entries()).rfind(|(k, _)| k.text() == Some(key))?;
        (!value.is_none()).then_some(value)
    }

    /// The module and name of a class or a function.
    pub fn global(self) -> Option<(&'a str, &'a str)> {
        let Item::Global { module, name } = *self.item() else { return None };
        self.at(module).text().zip(self.at(name).text())
    }

    /// The module and name of the class or function whose call made this value.
    pub fn class(self) -> Option<(&'a str, &'a str)> {
        self.at(self.call()?.function).global()
    }

    /// The arguments of the call that made this value.
    pub fn arguments(self) -> Option<impl ExactSizeIterator<Item = Self>> {
        self.at(self.call()?.arguments).sequence()
    }

    pub fn persistent_id(self) -> Option<Self> {
        if let Item::Persistent(id) = *self.item() { Some(self.at(id)) } else { None }
    }
}
