//! The errors and warnings that label files can cause.

use crate::format::findings::{BAD_LABELS, Problem};

const LAYOUT: &str =
    "write `class x y w h` on each line: a class number, then the box's centre and size";

pub static UNREADABLE: Problem = Problem::error("label files cannot be read", "");
pub static MALFORMED: Problem =
    Problem::error("label lines are neither a box nor a polygon", LAYOUT);
pub static OTHER_COLUMNS: Problem =
    Problem::error("label lines have other columns than Darknet's", LAYOUT);
pub static NOT_A_NUMBER: Problem =
    Problem::error("boxes have a coordinate that is not a number", "correct or delete those lines");
pub static PIXELS: Problem = Problem::error(
    "boxes are in pixels, not in fractions of the image",
    "divide x and w by the image's width, y and h by its height, with x and y at the box's centre",
);
pub static FAR_POINTS: Problem = Problem::error(
    "label lines are too long for a box, and reach too far outside the image for a polygon",
    "delete track ids or keypoints after `class x y w h`; give a polygon in fractions, not pixels",
);
pub static CLASS_NAME: Problem = Problem::error(
    "boxes have a class name in place of its number",
    "write the name's line in the names file, counting from 0",
);
pub static CLASS_RANGE: Problem = Problem::error(
    "boxes have a class that the network lacks",
    "number the classes from 0, or correct `classes=` in the cfg",
);

pub static SCORE_FIRST: Problem = Problem::error(
    "label lines have six columns, and may be `class score x y w h`",
    "delete the column that is not part of `class x y w h`",
);
pub static KEYPOINTS: Problem = Problem::error(
    "label lines may be a box with keypoints, or with a confidence and a track id, not a polygon",
    "export the labels for detection, with only `class x y w h` on each line",
);
pub static BOXES_OR_POLYGON: Problem = Problem::error(
    "label lines may be several boxes or a polygon",
    "in a polygon write 0.0 and 1.0 for the coordinates 0 and 1; else write one box a line",
);
pub static CORNERS: Problem = Problem::error(
    "a tenth of the boxes or more reach far outside the image, as if their columns were mixed up",
    "write `class x y w h` with x and y at the box's centre; if they are so, clip the boxes",
);
pub static CONFLICTING_FILES: Problem = Problem::error(
    "images have two label files that differ",
    "delete the outdated files, or rename their folder",
);

pub static BROKEN_XML: Problem = Problem::error(
    "XML files cannot be read as Pascal VOC's",
    "correct them, or export them again",
);
pub static UNKNOWN_NAME: Problem = Problem::error(
    "boxes have a name that is none of the classes",
    "spell it as the names file does, or add it there and raise `classes=`",
);
pub static TURNED: Problem = Problem::error(
    "labels state the image's width as its height, as if its EXIF rotation had been ignored",
    "remove the rotation from the images, or swap the two if the boxes fit the upright image",
);
pub static FAR_OUTSIDE: Problem = Problem::error(
    "boxes lie far outside the image",
    "correct them, or the width and height that are stated for it",
);
pub static FRACTIONS: Problem = Problem::error(
    "boxes lie within the first pixel, as if they were in fractions of the image",
    "give them in pixels",
);

pub static OTHER_SIZE: Problem = Problem::warning(
    "labels state another size than the image's, so their boxes are scaled to it",
    "if the image was not resized, correct the stated size",
);
pub static NOT_IN_COCO: Problem =
    Problem::warning("images that the COCO file lacks count as background", "");
pub static XML_UNUSED: Problem = Problem::warning(
    "images with only an XML file count as background, since others have a .txt",
    "label the whole list in one format, or give a true background image an empty .txt",
);
pub static MISSING: Problem = Problem::warning(
    "images with no label file count as background",
    "give a true background image an empty label file",
);
pub static EXTRA_COLUMN: Problem =
    Problem::warning("label lines have a sixth column, which is ignored", "");
pub static POLYGON: Problem = Problem::warning("polygons are read as their bounding boxes", "");
pub static SEVERAL_BOXES: Problem =
    Problem::warning("label lines are read as several boxes each", "write one box a line");
pub static CLIPPED: Problem =
    Problem::warning("boxes that reach outside the image are clipped", "");
pub static DUPLICATE: Problem =
    Problem::warning("duplicate boxes are kept", "delete the repeated lines");
pub static NO_SIZE: Problem =
    Problem::warning("boxes of zero size or less are dropped", "").listed_in(BAD_LABELS);
pub static OUTSIDE: Problem =
    Problem::warning("boxes outside the image or at x = y = 0 are dropped", "")
        .listed_in(BAD_LABELS);
