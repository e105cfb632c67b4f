//! The structs and enums of the C headers, in Rust. Fields that the library neither reads nor
//! writes are padding, named `_gapN`.

use super::arguments::CStrPtr;
use crate::geometry::Rect;
use std::ffi::{c_char, c_int, c_uint, c_void};

/// Defines structs whose `Default` is all zeros, and lists their layouts for the tests.
macro_rules! c_structs {
    ($($name:ident = $c_name:literal { $($field:ident: $ty:ty,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            #[allow(non_snake_case)]
            pub struct $name { $(pub $field: $ty,)* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: every field is a number, or a pointer that may be NULL.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        /// A struct's name and size, and the name, offset and size of each field.
        #[cfg(test)]
        pub type Layout = (&'static str, usize, &'static [(&'static str, usize, usize)]);

        #[cfg(test)]
        pub const LAYOUTS: &[Layout] = &[$((
            $c_name,
            size_of::<$name>(),
            &[$((stringify!($field), std::mem::offset_of!($name, $field), size_of::<$ty>())),*],
        )),*];
    };
}

/// Defines the enumerators that the library uses, and lists them for the tests.
macro_rules! enumerators {
    ($($name:ident = $value:literal),* $(,)?) => {
        $(pub const $name: c_int = $value;)*

        #[cfg(test)]
        pub const ENUMERATORS: &[(&str, c_int)] = &[$((stringify!($name), $value)),*];
    };
}

pub type ProgressCallback =
    unsafe extern "C" fn(json: *const c_char, context: *mut c_void) -> c_int;

c_structs! {
    Layer = "layer" {
        r#type: c_int,
        activation: c_int,
        _gap1: [u8; 72],
        batch_normalize: c_int,
        _gap2: [u8; 4],
        batch: c_int,
        _gap3: [u8; 12],
        inputs: c_int,
        outputs: c_int,
        _gap4: [u8; 20],
        h: c_int,
        w: c_int,
        c: c_int,
        out_h: c_int,
        out_w: c_int,
        out_c: c_int,
        n: c_int,
        max_boxes: c_int,
        truth_size: c_int,
        groups: c_int,
        _gap5: [u8; 4],
        size: c_int,
        _gap6: [u8; 4],
        stride: c_int,
        _gap7: [u8; 152],
        jitter: f32,
        resize: f32,
        _gap8: [u8; 48],
        classes: c_int,
        _gap9: [u8; 40],
        coords: c_int,
        _gap10: [u8; 44],
        total: c_int,
        _gap11: [u8; 220],
        weights_type: c_int,
        weights_normalization: c_int,
        _gap12: [u8; 288],
        iou_loss: c_int,
        iou_thresh_kind: c_int,
        nms_kind: c_int,
        beta_nms: f32,
        yolo_point: c_int,
        _gap13: [u8; 92],
        output: *mut f32,
        _gap14: [u8; 1488],
    }
    Network = "network" {
        n: c_int,
        batch: c_int,
        seen: *mut u64,
        _gap1: [u8; 56],
        cur_iteration: *mut c_int,
        _gap2: [u8; 20],
        subdivisions: c_int,
        layers: *mut Layer,
        _gap3: [u8; 72],
        time_steps: c_int,
        _gap4: [u8; 4],
        max_batches: c_int,
        _gap5: [u8; 64],
        inputs: c_int,
        outputs: c_int,
        _gap6: [u8; 8],
        h: c_int,
        w: c_int,
        c: c_int,
        max_crop: c_int,
        min_crop: c_int,
        _gap7: [u8; 12],
        flip: c_int,
        gaussian_noise: c_int,
        blur: c_int,
        mixup: c_int,
        _gap8: [u8; 24],
        letter_box: c_int,
        mosaic_bound: c_int,
        _gap9: [u8; 20],
        aspect: f32,
        exposure: f32,
        saturation: f32,
        hue: f32,
        _gap10: [u8; 28],
        gpu_index: c_int,
        _gap11: [u8; 232],
    }
    LoadArgs = "load_args" {
        threads: c_int,
        _gap1: [u8; 4],
        paths: *const CStrPtr,
        path: CStrPtr,
        n: c_int,
        m: c_int,
        _gap2: [u8; 8],
        h: c_int,
        w: c_int,
        c: c_int,
        _gap3: [u8; 16],
        num_boxes: c_int,
        truth_size: c_int,
        min: c_int,
        max: c_int,
        size: c_int,
        classes: c_int,
        _gap4: [u8; 20],
        track: c_int,
        _gap5: [u8; 4],
        letter_box: c_int,
        mosaic_bound: c_int,
        _gap6: [u8; 8],
        contrastive: c_int,
        _gap7: [u8; 8],
        jitter: f32,
        resize: f32,
        flip: c_int,
        gaussian_noise: c_int,
        blur: c_int,
        mixup: c_int,
        _gap8: [u8; 8],
        aspect: f32,
        saturation: f32,
        exposure: f32,
        hue: f32,
        _gap9: [u8; 4],
        d: *mut Data,
        im: *mut Image,
        resized: *mut Image,
        r#type: c_int,
        _gap10: [u8; 12],
    }
    ByteImage = "darknet_byte_image" {
        w: c_int,
        h: c_int,
        c: c_int,
        bgr: c_int,
        data: *const u8,
    }
    Image = "image" {
        w: c_int,
        h: c_int,
        c: c_int,
        data: *mut f32,
    }
    Tiles = "darknet_tiles" {
        w: c_int,
        h: c_int,
        overlap: f32,
    }
    Detection = "detection" {
        bbox: Rect,
        classes: c_int,
        best_class_idx: c_int,
        prob: *mut f32,
        mask: *mut f32,
        objectness: f32,
        sort_class: c_int,
        uc: *mut f32,
        points: c_int,
        embeddings: *mut f32,
        embedding_size: c_int,
        sim: f32,
        track_id: c_int,
    }
    DetNumPair = "det_num_pair" {
        num: c_int,
        dets: *mut Detection,
    }
    Metadata = "metadata" {
        classes: c_int,
        names: *mut *mut c_char,
    }
    Tree = "tree" {
        leaf: *mut c_int,
        n: c_int,
        parent: *mut c_int,
        child: *mut c_int,
        group: *mut c_int,
        name: *mut *mut c_char,
        groups: c_int,
        group_size: *mut c_int,
        group_offset: *mut c_int,
    }
    Matrix = "matrix" {
        rows: c_int,
        cols: c_int,
        vals: *mut *mut f32,
    }
    Data = "data" {
        w: c_int,
        h: c_int,
        X: Matrix,
        y: Matrix,
        shallow: c_int,
        _gap1: [u8; 20],
    }
    PixelBox = "bbox_t" {
        x: c_uint,
        y: c_uint,
        w: c_uint,
        h: c_uint,
        prob: f32,
        obj_id: c_uint,
        track_id: c_uint,
        frames_counter: c_uint,
        x_3d: f32,
        y_3d: f32,
        z_3d: f32,
    }
    BoxContainer = "bbox_t_container" {
        candidates: [PixelBox; 1000],
    }
    Job = "darknet_job" {
        size: usize,
        data: CStrPtr,
        cfg: CStrPtr,
        weights: CStrPtr,
        progress: Option<ProgressCallback>,
        context: *mut c_void,
        gpus: *const c_int,
        gpu_count: c_int,
        threads: c_int,
        quiet: c_int,
        clear: c_int,
        calc_map: c_int,
        patience: c_int,
        seed: *const u64,
        thresh: f32,
        iou_thresh: f32,
        points: c_int,
        letter_box: c_int,
        stop: *const c_int,
        out_dir: CStrPtr,
        names: CStrPtr,
        width: c_int,
        height: c_int,
        epochs: c_int,
        batch: c_int,
        backbone: CStrPtr,
        tiles: *const Tiles,
    }
}

enumerators! {
    // ACTIVATION
    LOGISTIC = 0, RELU = 1, RELU6 = 2, RELIE = 3, LINEAR = 4, RAMP = 5, TANH = 6, PLSE = 7,
    REVLEAKY = 8, LEAKY = 9, ELU = 10, LOGGY = 11, STAIR = 12, HARDTAN = 13, LHTAN = 14, SELU = 15,
    GELU = 16, SWISH = 17, MISH = 18, HARD_MISH = 19, NORM_CHAN = 20, NORM_CHAN_SOFTMAX = 21,
    NORM_CHAN_SOFTMAX_MAXVAL = 22,
    // IOU_LOSS
    IOU = 0, GIOU = 1, MSE = 2, DIOU = 3, CIOU = 4,
    // NMS_KIND
    DEFAULT_NMS = 0, GREEDY_NMS = 1, DIOU_NMS = 2, CORNERS_NMS = 3,
    // YOLO_POINT
    YOLO_CENTER = 1, YOLO_LEFT_TOP = 2, YOLO_RIGHT_BOTTOM = 4,
    // WEIGHTS_TYPE_T
    NO_WEIGHTS = 0, PER_FEATURE = 1, PER_CHANNEL = 2,
    // WEIGHTS_NORMALIZATION_T
    NO_NORMALIZATION = 0, RELU_NORMALIZATION = 1, SOFTMAX_NORMALIZATION = 2,
    // LAYER_TYPE
    CONVOLUTIONAL = 0, MAXPOOL = 3, LOCAL_AVGPOOL = 4, DROPOUT = 7, ROUTE = 9, AVGPOOL = 12,
    SHORTCUT = 14, SCALE_CHANNELS = 15, SAM = 16, BATCHNORM = 24, REGION = 27, YOLO = 28,
    GAUSSIAN_YOLO = 29, REORG = 31, REORG_OLD = 32, UPSAMPLE = 33, BLANK = 37,
    // data_type
    DETECTION_DATA = 1, IMAGE_DATA = 4, LETTERBOX_DATA = 13,
}
