//! What the `darknet.py` of hank-ai/darknet needs beyond AlexeyAB's library.
//!
//! Its `detection` has a field `sort_score`, and so is 8 bytes longer, but the same functions take
//! and return it. That module looks up `darknet_network_dimensions` when it is imported, which no
//! other client does. So this lookup switches the process to the longer struct.

use super::arguments::{CStrPtr, count, int};
use super::boundary::{ffi_guard, lock};
use super::c_types::{DetNumPair, Detection, Image};
use super::devices::selected_device;
use super::heap::CArray;
use super::images::load_image;
use super::registry::NetworkPointer;
use super::utilities::darknet_version;
use crate::error::{Error, Result};
use crate::os::console::{self, LOG_WARNING};
use crate::os::outln;
use crate::report::network::print_banner;
use std::ffi::{c_char, c_int};
use std::fs::File;
use std::io::Write;
use std::mem::offset_of;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

static HAS_SORT_SCORE: AtomicBool = AtomicBool::new(false);
static OUTPUT: Mutex<Option<File>> = Mutex::new(None);

const ENTRY: usize = size_of::<Detection>();
/// Where `sort_score` lies, and its size with padding.
const FIELD_OFFSET: usize = offset_of!(Detection, uc);
const FIELD_SIZE: usize = 8;

/// The bytes of an array of hank-ai's `detection`, or none if the client has AlexeyAB's.
///
/// # Safety
/// `dets` is NULL, or has room for `len` of the client's `detection`.
unsafe fn long_entries<'a>(dets: *mut Detection, len: c_int) -> &'a mut [u8] {
    match usize::try_from(len) {
        // SAFETY: guaranteed by this function's caller.
        Ok(len) if HAS_SORT_SCORE.load(Ordering::Relaxed) && !dets.is_null() => unsafe {
            std::slice::from_raw_parts_mut(dets.cast(), len * (ENTRY + FIELD_SIZE))
        },
        _ => &mut [],
    }
}

fn insert_sort_scores(bytes: &mut [u8]) {
    for index in (0..bytes.len() / (ENTRY + FIELD_SIZE)).rev() {
        let (from, to) = (index * ENTRY, index * (ENTRY + FIELD_SIZE));
        bytes.copy_within(from + FIELD_OFFSET..from + ENTRY, to + FIELD_OFFSET + FIELD_SIZE);
        bytes.copy_within(from..from + FIELD_OFFSET, to);
        bytes[to + FIELD_OFFSET..][..FIELD_SIZE].fill(0);
    }
}

/// Turns the client's array into one of our `Detection`, in place.
///
/// # Safety
/// `dets` is NULL, or points to `len` of the client's `detection`.
pub unsafe fn from_client(dets: *mut Detection, len: c_int) {
    // SAFETY: guaranteed by this function's caller.
    let bytes = unsafe { long_entries(dets, len) };
    for index in 0..bytes.len() / (ENTRY + FIELD_SIZE) {
        let (from, to) = (index * (ENTRY + FIELD_SIZE), index * ENTRY);
        bytes.copy_within(from..from + FIELD_OFFSET, to);
        let rest = from + FIELD_OFFSET + FIELD_SIZE..from + ENTRY + FIELD_SIZE;
        bytes.copy_within(rest, to + FIELD_OFFSET);
    }
}

/// Runs `work` while the client's array is one of our `Detection`.
///
/// # Safety
/// As for [`from_client`].
pub unsafe fn with_our_layout(dets: *mut Detection, len: c_int, work: impl FnOnce()) {
    // SAFETY: guaranteed by this function's caller.
    unsafe { from_client(dets, len) };
    work();
    // SAFETY: as above.
    insert_sort_scores(unsafe { long_entries(dets, len) });
}

/// Turns an array from `detections::to_c` into one of the client's `detection`.
pub fn to_client(found: DetNumPair) -> Result<DetNumPair> {
    if !HAS_SORT_SCORE.load(Ordering::Relaxed) {
        return Ok(found);
    }
    let (DetNumPair { num, dets }, len) = (found, found.num as usize);
    // SAFETY: the array is ours, and has `num` entries.
    let mut own = unsafe { CArray::from_raw(dets, num) };
    let mut longer = CArray::zeroed((len * (ENTRY + FIELD_SIZE)).div_ceil(ENTRY))?;
    own.iter_mut().for_each(|own| longer[..len].swap_with_slice(own));
    let dets = longer.into_raw();
    // SAFETY: it was allocated with that room.
    insert_sort_scores(unsafe { long_entries(dets, num) });
    Ok(DetNumPair { num, dets })
}

#[unsafe(no_mangle)]
extern "C" fn darknet_detection_size() -> c_int {
    int(ENTRY + if HAS_SORT_SCORE.load(Ordering::Relaxed) { FIELD_SIZE } else { 0 })
}

type Dimensions =
    extern "C" fn(NetworkPointer, Option<&mut c_int>, Option<&mut c_int>, Option<&mut c_int>);

/// An indirect function: the dynamic linker calls this, and binds the name to what it returns.
#[cfg_attr(target_env = "gnu", unsafe(no_mangle))]
extern "C" fn darknet_network_dimensions() -> Dimensions {
    HAS_SORT_SCORE.store(true, Ordering::Relaxed);
    network_dimensions
}

#[cfg(target_env = "gnu")]
std::arch::global_asm!(".type darknet_network_dimensions, %gnu_indirect_function");

extern "C" fn network_dimensions(
    network: NetworkPointer,
    w: Option<&mut c_int>,
    h: Option<&mut c_int>,
    c: Option<&mut c_int>,
) {
    ffi_guard(|| {
        let input = network.with(|loaded| Ok(loaded.model.net.input))?;
        for (target, value) in [(w, input.width), (h, input.height), (c, input.channels)] {
            target.into_iter().for_each(|target| *target = int(value));
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn load_image_v2(path: CStrPtr, w: c_int, h: c_int, c: c_int) -> Image {
    load_image(path, w, h, c)
}

#[unsafe(no_mangle)]
extern "C" fn darknet_add_skipped_class(network: NetworkPointer, class: c_int) {
    ffi_guard(|| {
        network.with(|loaded| {
            let (class, classes) = (count(class, "the class")?, loaded.model.detector()?.classes);
            if class >= classes {
                return Err(Error::new(format!("there is no class {class} among {classes}")));
            }
            loaded.skipped_classes.insert(class);
            Ok(())
        })
    });
}

#[unsafe(no_mangle)]
extern "C" fn darknet_del_skipped_class(network: NetworkPointer, class: c_int) {
    ffi_guard(|| {
        network.with(|loaded| Ok(loaded.skipped_classes.remove(&count(class, "the class")?)))
    });
}

#[unsafe(no_mangle)]
extern "C" fn darknet_clear_skipped_classes(network: NetworkPointer) {
    ffi_guard(|| network.with(|loaded| Ok(std::mem::take(&mut loaded.skipped_classes))));
}

/// Appends what the library prints to a file. Without a path, it goes to the console again.
#[unsafe(no_mangle)]
extern "C" fn darknet_set_output_stream(path: CStrPtr) {
    ffi_guard(|| {
        let open = |path| {
            let file = File::options().append(true).create(true).open(path);
            file.map_err(|cause| Error::io("write the log", path, &cause))
        };
        *lock(&OUTPUT) = path.optional_path().map(open).transpose()?;
        console::set_log_callback(Some(write_to_output));
        Ok(())
    });
}

extern "C" fn write_to_output(kind: c_int, text: *const c_char) -> c_int {
    // SAFETY: the console passes a C string.
    let text = unsafe { std::ffi::CStr::from_ptr(text) }.to_string_lossy();
    let text = if kind == LOG_WARNING { format!("Warning: {text}\n").into() } else { text };
    lock(&OUTPUT).as_mut().is_some_and(|file| file.write_all(text.as_bytes()).is_ok()).into()
}

/// The library has nothing more to say: it prints only warnings and errors.
#[unsafe(no_mangle)]
extern "C" fn darknet_set_verbose(_: c_int) {}

#[unsafe(no_mangle)]
extern "C" fn darknet_show_version_info() {
    ffi_guard(|| {
        outln!("Darknet {}", env!("CARGO_PKG_VERSION"));
        print_banner(selected_device());
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn darknet_version_short() -> *const c_char {
    darknet_version()
}

#[unsafe(no_mangle)]
extern "C" fn darknet_version_string() -> *const c_char {
    concat!("v", env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
