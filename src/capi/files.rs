//! Exported functions that read class names, class trees and `.data` files.

use super::arguments::{CStrPtr, count, int};
use super::boundary::ffi_guard;
use super::c_types::{Metadata, Tree};
use super::heap::{CArray, Element, to_c_string, to_c_strings};
use crate::commands::inference::with_warnings_printed;
use crate::error::{Result, Warning};
use crate::format::data::{self, DataFile};
use crate::format::text::{self, Kind};
use crate::format::{limits, names, tree};
use crate::import::{Checkpoint, is_checkpoint};
use crate::objective::region;
use crate::report::warn;
use std::ffi::{c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

#[unsafe(no_mangle)]
extern "C" fn get_metadata(path: CStrPtr) -> Metadata {
    let mut classes = 0;
    let names = ffi_guard(|| {
        let path = path.path("the .data file")?;
        let names = if is_checkpoint(path) {
            Checkpoint::open(path, None)?.names
        } else {
            let data = DataFile::read(path)?;
            // Without a `names` line the call fails but returns `classes`: some callers rely on it.
            let file = data.names_path().inspect_err(|_| classes = data.classes.unwrap_or(0))?;
            name_per_class(&data, &file)?
        };
        let array = to_c_strings(&names)?.into_raw();
        classes = names.len();
        Ok(array)
    });
    Metadata { classes: int(classes), names }
}

/// Returns exactly one name per class, since callers index the array unchecked. A missing name is
/// replaced by the class number.
fn name_per_class(data: &DataFile, names_path: &Path) -> Result<Vec<String>> {
    let listed = names::read(names_path)?;
    let Some(classes) = data.classes else { return Ok(listed) };
    // Discard the warnings of `DataFile::names`: they mention a cfg, and there is none here.
    let (names, consequence) = match data.names(classes, &mut Vec::new()) {
        Ok(names) if listed.len() <= classes => return Ok(names),
        Ok(names) => (names, "the rest are ignored"),
        Err(error) if listed.len() > classes => return Err(error),
        Err(_) => {
            let numbers = (listed.len()..classes).map(|class| class.to_string());
            (listed.iter().cloned().chain(numbers).collect(), "numbers stand in for the rest")
        }
    };
    let (count, data_path) = (listed.len(), data.path.display());
    let mismatch = format!("there are {count} names, but {data_path} has classes={classes}");
    warn(&Warning::new(mismatch).in_file(names_path).remedy(consequence));
    Ok(names)
}

#[unsafe(no_mangle)]
extern "C" fn darknet_class_names(path: CStrPtr, classes: c_int) -> Metadata {
    ffi_guard(|| {
        let path = path.path("the .data file")?;
        let names = if is_checkpoint(path) {
            Checkpoint::open(path, None)?.names
        } else {
            let (data, classes) = (DataFile::read(path)?, count(classes, "the number of classes")?);
            data.check_classes(classes).iter().for_each(warn);
            with_warnings_printed(|warnings| data.names(classes, warnings))
                .or_else(|_| names::read(&data.names_path()?))?
        };
        Ok(Metadata { classes: int(names.len()), names: to_c_strings(&names)?.into_raw() })
    })
}

#[unsafe(no_mangle)]
extern "C" fn get_labels(path: CStrPtr) -> *mut *mut c_char {
    ffi_guard(|| Ok(to_c_strings(&read_name_lines(path.path("the class names")?)?)?.into_raw()))
}

/// Blank lines are kept as empty names, since the caller gets no count and indexes by class.
fn read_name_lines(path: &Path) -> Result<Vec<String>> {
    if is_checkpoint(path) {
        return Ok(Checkpoint::open(path, None)?.names);
    }
    let mut lines = Vec::new();
    text::read_lines(path, Kind::config_file("the class names"), |line| {
        limits::check(line.number, limits::CLASSES, "classes")?;
        lines.resize(line.number - 1, String::new());
        lines.push(text::decode(line.bytes).into_owned());
        Ok(())
    })?;
    Ok(lines)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_ptrs(pointers: *mut *mut c_void, len: c_int) {
    // SAFETY: the header requires the caller to pass valid pointers.
    drop(unsafe { CArray::from_raw(pointers, len) });
}

#[unsafe(no_mangle)]
extern "C" fn read_tree(path: CStrPtr) -> *mut Tree {
    ffi_guard(|| {
        let (names, parents): (Vec<_>, _) =
            tree::read_named(path.path("the tree")?)?.into_iter().unzip();
        tree_to_c(&names, &region::Tree::new(parents))
    })
}

fn tree_to_c(names: &[String], tree: &region::Tree) -> Result<*mut Tree> {
    let mut leaf = CArray::from_items(names.iter().map(|_| 1))?;
    tree.parents.iter().flatten().for_each(|&parent| leaf[parent] = 0);
    let parent = CArray::from_items(tree.parents.iter().map(|parent| parent.map_or(-1, int)))?;
    let group = CArray::from_items(tree.group_of.iter().map(|&group| int(group)))?;
    let group_size = CArray::from_items(tree.groups.iter().map(|group| int(group.len())))?;
    let group_offset = CArray::from_items(tree.groups.iter().map(|group| int(group.start)))?;
    let (name, mut c_tree) = (to_c_strings(names)?, CArray::zeroed(1)?);
    c_tree[0] = Tree {
        n: int(names.len()),
        groups: int(tree.groups.len()),
        name: name.into_raw(),
        leaf: leaf.into_raw(),
        parent: parent.into_raw(),
        child: null_mut(),
        group: group.into_raw(),
        group_size: group_size.into_raw(),
        group_offset: group_offset.into_raw(),
    };
    Ok(c_tree.into_raw())
}

/// Darknet's linked list of options. The header leaves it opaque, but callers built against
/// Darknet's private headers may traverse it.
#[repr(C)]
struct List {
    size: c_int,
    front: *mut Node,
    back: *mut Node,
}

#[repr(C)]
struct Node {
    val: *mut KeyValue,
    next: *mut Node,
    prev: *mut Node,
}

#[repr(C)]
struct KeyValue {
    key: *mut c_char,
    val: *mut c_char,
    used: c_int,
}

// SAFETY: the struct holds only a number and raw pointers.
unsafe impl Element for List {
    unsafe fn free_contents(&mut self) {
        // SAFETY: guaranteed by this function's caller; all nodes are in one array, at `front`.
        drop(unsafe { CArray::from_raw(self.front, self.size) });
    }
}

// SAFETY: the struct holds only raw pointers.
unsafe impl Element for Node {}

// SAFETY: the struct holds only a number and raw pointers.
unsafe impl Element for KeyValue {
    unsafe fn free_contents(&mut self) {
        // SAFETY: guaranteed by this function's caller.
        unsafe {
            self.key.free_contents();
            self.val.free_contents();
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn read_data_cfg(path: CStrPtr) -> *mut List {
    ffi_guard(|| {
        let pair = |(key, value): (String, Vec<u8>)| {
            let mut pair = CArray::<KeyValue>::zeroed(1)?;
            pair[0].key = to_c_string(key)?;
            pair[0].val = to_c_string(value)?;
            Ok(pair)
        };
        let pairs = data::pairs(path.path("the .data file")?)?;
        list_to_c(pairs.into_iter().map(pair).collect::<Result<_>>()?)
    })
}

fn list_to_c(pairs: Vec<CArray<KeyValue>>) -> Result<*mut List> {
    let (mut list, len) = (CArray::<List>::zeroed(1)?, pairs.len());
    if len > 0 {
        let mut nodes = CArray::<Node>::zeroed(len)?;
        let front = nodes.as_raw();
        let at = |index: usize| if index < len { front.wrapping_add(index) } else { null_mut() };
        for (index, pair) in pairs.into_iter().enumerate() {
            nodes[index] =
                Node { val: pair.into_raw(), next: at(index + 1), prev: at(index.wrapping_sub(1)) };
        }
        list[0] = List { size: int(len), back: at(len - 1), front: nodes.into_raw() };
    }
    Ok(list.into_raw())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_list_contents_kvp(list: Option<&List>) {
    let mut next = list.map(|list| list.front).unwrap_or_default();
    // SAFETY: the header requires a list from `read_data_cfg`.
    while let Some(node) = unsafe { next.as_mut() } {
        // SAFETY: `read_data_cfg` allocated the pair, and `take` leaves NULL in the node.
        drop(unsafe { CArray::from_raw(std::mem::take(&mut node.val), 1) });
        next = node.next;
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_list(list: *mut List) {
    // SAFETY: the header requires the caller to pass valid pointers.
    drop(unsafe { CArray::from_raw(list, 1) });
}
