//! The networks in `cfg/`, built into the program.

macro_rules! text {
    ($name:literal) => {
        include_str!(concat!("../../cfg/", $name, ".cfg"))
    };
}

macro_rules! darknet_networks {
    ($($name:literal),*) => {
        pub const DARKNET_NAMES: &[&str] = &[$($name),*];
        const DARKNET_TEXTS: &[&str] = &[$(text!($name)),*];
    };
}

darknet_networks!("yolov3-tiny", "yolov4-tiny", "yolov4", "yolov7-tiny");

/// The values of `model_size`, in the order in which a key lists its five values.
pub const SIZES: [&str; 5] = ["n", "s", "m", "l", "x"];

/// The line of a family's cfg that picks the size.
const SIZE_LINE: &str = "\nmodel_size=n\n";

/// Five networks that share one cfg.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V5,
    V5u,
    V8,
    V11,
    V26,
}

impl Family {
    pub const ALL: [Self; 5] = [Self::V5, Self::V5u, Self::V8, Self::V11, Self::V26];

    pub fn name(self, size: &str) -> String {
        match self {
            Self::V5 => format!("yolov5{size}"),
            Self::V5u => format!("yolov5{size}u"),
            Self::V8 => format!("yolov8{size}"),
            Self::V11 => format!("yolo11{size}"),
            Self::V26 => format!("yolo26{size}"),
        }
    }

    const fn text(self) -> &'static str {
        match self {
            Self::V5 => text!("yolov5"),
            Self::V5u => text!("yolov5u"),
            Self::V8 => text!("yolov8"),
            Self::V11 => text!("yolo11"),
            Self::V26 => text!("yolo26"),
        }
    }

    /// The family's `[net]` section, without the paragraph that scales its layers.
    pub fn net_section(self) -> String {
        let paragraphs = self.text().split_inclusive("\n\n");
        let of_net = paragraphs.take_while(|paragraph| !paragraph.contains("\n["));
        of_net.filter(|paragraph| !paragraph.contains(SIZE_LINE)).collect()
    }
}

fn sized_networks() -> impl Iterator<Item = (Family, &'static str)> {
    Family::ALL.into_iter().flat_map(|family| SIZES.map(|size| (family, size)))
}

pub fn names() -> Vec<String> {
    let sized = sized_networks().map(|(family, size)| family.name(size));
    DARKNET_NAMES.iter().map(|&name| name.to_owned()).chain(sized).collect()
}

pub fn cfg(name: &str) -> Option<String> {
    if let Some(index) = DARKNET_NAMES.iter().position(|&known| known == name) {
        return Some(DARKNET_TEXTS[index].to_owned());
    }
    let (family, size) = sized_networks().find(|(family, size)| family.name(size) == name)?;
    Some(family.text().replacen(SIZE_LINE, &format!("\nmodel_size={size}\n"), 1))
}
