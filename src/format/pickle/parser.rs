//! The stack machine of pickle protocols 2 to 5. An opcode makes at most three values and copies no
//! earlier one, so time and memory are linear in the file's length.

use super::{Call, Id, Item, Pickle};
use crate::error::{Error, Result};
use crate::format::limits;
use std::collections::HashMap;

pub fn parse(bytes: &[u8]) -> Result<Pickle> {
    let mut parser = Parser { rest: bytes, ..Parser::default() };
    for _ in 0..limits::PICKLE_OPCODES {
        let offset = bytes.len() - parser.rest.len();
        match parser.step() {
            Some(Step::Next) => {}
            Some(Step::Stop(root)) => return Ok(Pickle { items: parser.items, root }),
            None => {
                let cause = match bytes.get(offset) {
                    Some(opcode) => format!("has a bad opcode, {opcode:#04x}, at byte {offset}"),
                    None => "is cut short".into(),
                };
                let error = Error::new(format!("the checkpoint's pickle {cause}"));
                return Err(error.remedy("get a whole copy, or save it again with torch.save"));
            }
        }
    }
    let limit = limits::PICKLE_OPCODES;
    Err(Error::new(format!("the checkpoint's pickle has more than the limit of {limit} opcodes")))
}

enum Step {
    Next,
    Stop(Id),
}

#[derive(Default)]
struct Parser<'a> {
    rest: &'a [u8],
    items: Vec<Item>,
    stack: Vec<Id>,
    /// The stack's length at each open `MARK`.
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

impl<'a> Parser<'a> {
    /// Runs one opcode. `None` if it is unknown, or its operands are missing or of the wrong type.
    fn step(&mut self) -> Option<Step> {
        match self.take(1)?[0] {
            // PROTO, FRAME, STOP
            0x80 => _ = self.take(1)?,
            0x95 => _ = self.take(8)?,
            b'.' => return self.pop().map(Step::Stop),
            // MARK, POP, POP_MARK
            b'(' => self.marks.push(self.stack.len()),
            b'0' => _ = self.pop()?,
            b'1' => _ = self.pop_to_mark()?,
            // BINPUT, LONG_BINPUT, MEMOIZE, BINGET, LONG_BINGET
            b'q' => self.unsigned(1).and_then(|key| self.remember(key))?,
            b'r' => self.unsigned(4).and_then(|key| self.remember(key))?,
            0x94 => self.remember(self.memo.len())?,
            b'h' => self.unsigned(1).and_then(|key| self.recall(key))?,
            b'j' => self.unsigned(4).and_then(|key| self.recall(key))?,
            // APPEND, APPENDS, ADDITEMS, SETITEM, SETITEMS, BUILD
            b'a' => self.pop_last(1).and_then(|ids| self.append(ids))?,
            b'e' | 0x90 => self.pop_to_mark().and_then(|ids| self.append(ids))?,
            b's' => self.pop_last(2).and_then(|ids| self.insert(ids))?,
            b'u' => self.pop_to_mark().and_then(|ids| self.insert(ids))?,
            b'b' => self.pop().and_then(|state| self.build(state))?,
            opcode => {
                let item = self.new_item(opcode)?;
                let id = self.add(item);
                self.stack.push(id);
            }
        }
        Some(Step::Next)
    }

    /// Runs an opcode that makes a value.
    fn new_item(&mut self, opcode: u8) -> Option<Item> {
        Some(match opcode {
            // NONE, NEWFALSE, NEWTRUE
            b'N' => Item::None,
            0x89 => Item::Int(0),
            0x88 => Item::Int(1),
            // BININT1, BININT2, BININT, LONG1, LONG4, BINFLOAT
            b'K' => Item::Int(self.unsigned(1)? as i64),
            b'M' => Item::Int(self.unsigned(2)? as i64),
            b'J' => signed(self.take(4)?),
            0x8a => signed(self.counted(1)?),
            0x8b => signed(self.counted(4)?),
            b'G' => Item::Float(f64::from_be_bytes(self.take(8)?.try_into().ok()?)),
            // SHORT_BINUNICODE, BINUNICODE, BINUNICODE8
            0x8c => text(self.counted(1)?),
            b'X' => text(self.counted(4)?),
            0x8d => text(self.counted(8)?),
            // SHORT_BINBYTES, BINBYTES, BINBYTES8, BYTEARRAY8
            b'C' => self.counted(1).and(Some(Item::Opaque))?,
            b'B' => self.counted(4).and(Some(Item::Opaque))?,
            0x8e | 0x96 => self.counted(8).and(Some(Item::Opaque))?,
            // EMPTY_TUPLE, EMPTY_LIST, EMPTY_SET, TUPLE1 to 3, TUPLE, FROZENSET, EMPTY_DICT
            b')' | b']' | 0x8f => Item::Sequence(Vec::new()),
            0x85..=0x87 => Item::Sequence(self.pop_last(usize::from(opcode - 0x84))?),
            b't' | 0x91 => Item::Sequence(self.pop_to_mark()?),
            b'}' => Item::Dict(Vec::new()),
            // GLOBAL, STACK_GLOBAL
            b'c' => Item::Global { module: self.line()?, name: self.line()? },
            0x93 => Item::Global { name: self.pop()?, module: self.pop()? },
            // REDUCE, NEWOBJ, NEWOBJ_EX
            b'R' | 0x81 => self.call()?,
            0x92 => self.pop().and_then(|_keywords| self.call())?,
            // BINPERSID
            b'Q' => Item::Persistent(self.pop()?),
            _ => return None,
        })
    }

    fn take(&mut self, bytes: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..bytes)
    }

    fn unsigned(&mut self, bytes: usize) -> Option<usize> {
        Some(self.take(bytes)?.iter().rfold(0, |high, &byte| high << 8 | usize::from(byte)))
    }

    /// The bytes that follow a length of `length_bytes` bytes.
    fn counted(&mut self, length_bytes: usize) -> Option<&'a [u8]> {
        self.unsigned(length_bytes).and_then(|length| self.take(length))
    }

    fn line(&mut self) -> Option<Id> {
        let length = self.rest.iter().position(|&byte| byte == b'\n')?;
        let line = text(&self.take(length + 1)?[..length]);
        Some(self.add(line))
    }

    fn add(&mut self, item: Item) -> Id {
        self.items.push(item);
        (self.items.len() - 1) as Id
    }

    /// The stack above the last mark, which is all that an opcode may use.
    fn frame(&self) -> &[Id] {
        &self.stack[self.marks.last().copied().unwrap_or(0)..]
    }

    fn pop(&mut self) -> Option<Id> {
        self.frame().last()?;
        self.stack.pop()
    }

    fn pop_last(&mut self, count: usize) -> Option<Vec<Id>> {
        (count <= self.frame().len())
            .then(|| self.stack.drain(self.stack.len() - count..).collect())
    }

    fn pop_to_mark(&mut self) -> Option<Vec<Id>> {
        Some(self.stack.drain(self.marks.pop()?..).collect())
    }

    fn top(&mut self) -> Option<&mut Item> {
        let id = *self.frame().last()?;
        Some(&mut self.items[id as usize])
    }

    fn remember(&mut self, key: usize) -> Option<()> {
        self.memo.insert(key, *self.frame().last()?);
        Some(())
    }

    fn recall(&mut self, key: usize) -> Option<()> {
        self.stack.push(*self.memo.get(&key)?);
        Some(())
    }

    fn call(&mut self) -> Option<Item> {
        let (arguments, function) = (self.pop()?, self.pop()?);
        Some(Item::Call(Box::new(Call { function, arguments, state: None, entries: Vec::new() })))
    }

    fn append(&mut self, ids: Vec<Id>) -> Option<()> {
        match self.top()? {
            Item::Sequence(elements) => elements.extend(ids),
            // A `deque` or a subclass of `list`, whose elements nothing here reads.
            Item::Call(_) => {}
            _ => return None,
        }
        Some(())
    }

    fn insert(&mut self, ids: Vec<Id>) -> Option<()> {
        let entries = match self.top()? {
            Item::Dict(entries) => entries,
            Item::Call(call) => &mut call.entries,
            _ => return None,
        };
        ids.len().is_multiple_of(2).then(|| entries.extend(ids))
    }

    fn build(&mut self, state: Id) -> Option<()> {
        let Item::Call(call) = self.top()? else { return None };
        call.state = Some(state);
        Some(())
    }
}

/// A little-endian integer in two's complement.
fn signed(bytes: &[u8]) -> Item {
    let sign = bytes.last().map_or(0, |&high| i64::from(high as i8) >> 8);
    let int = || bytes.iter().rfold(sign, |high, &byte| high << 8 | i64::from(byte));
    if bytes.len() <= 8 { Item::Int(int()) } else { Item::Opaque }
}

/// Lossy, since Python also writes lone surrogates, as in the name of a file.
fn text(bytes: &[u8]) -> Item {
    Item::Text(String::from_utf8_lossy(bytes).into())
}
