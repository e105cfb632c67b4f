"""Uses the library with the names and the longer `detection` of hank-ai's darknet.py."""

import ctypes as ct
import json
import os
import sys

FLOATS = ct.POINTER(ct.c_float)


class Detection(ct.Structure):
    _fields_ = (
        ("bbox", ct.c_float * 4),
        ("classes", ct.c_int),
        ("best_class_idx", ct.c_int),
        ("prob", FLOATS),
        ("mask", FLOATS),
        ("objectness", ct.c_float),
        ("sort_class", ct.c_int),
        ("sort_score", ct.c_float),
        ("uc", FLOATS),
        ("points", ct.c_int),
        ("embeddings", FLOATS),
        ("embedding_size", ct.c_int),
        ("sim", ct.c_float),
        ("track_id", ct.c_int),
    )


class Image(ct.Structure):
    _fields_ = (("w", ct.c_int), ("h", ct.c_int), ("c", ct.c_int), ("data", FLOATS))


lib = ct.CDLL(os.environ["DARKNET_LIBRARY"], ct.RTLD_GLOBAL)
network_dimensions = lib.darknet_network_dimensions
lib.load_network_custom.restype = ct.c_void_p
lib.load_image_v2.restype = Image
lib.get_network_boxes.restype = lib.make_network_boxes.restype = ct.POINTER(Detection)
lib.darknet_version_string.restype = lib.darknet_version_short.restype = ct.c_char_p

cfg, weights, log = map(os.fsencode, sys.argv[1:])
lib.darknet_set_verbose(1)
lib.darknet_set_output_stream(log)
lib.darknet_show_version_info()
net = ct.c_void_p(lib.load_network_custom(cfg, weights, 0, 1))
image = lib.load_image_v2(b"square.png", 0, 0, 3)
lib.network_predict_image(net, image)
THRESHOLD, count = ct.c_float(1e-6), ct.c_int()


def detect(suppress=lib.do_nms_sort):
    options = THRESHOLD, THRESHOLD, None, 0, ct.byref(count), 0
    found = lib.get_network_boxes(net, image.w, image.h, *options)
    suppress(found, count, 2, ct.c_float(0.45))
    entries = found[: count.value]
    assert all(each.classes == 2 and not each.uc and each.track_id == 0 for each in entries)
    rows = [[k, e.prob[k], *e.bbox] for e in entries for k in (0, 1) if e.prob[k] > 0]
    lib.free_detections(found, count)
    return sorted(rows, key=lambda row: -row[1])


result = {"all": detect(), "by_objectness": detect(lib.do_nms_obj)}
lib.darknet_add_skipped_class(net, 0)
lib.darknet_add_skipped_class(net, 1)
lib.darknet_add_skipped_class(net, 2)
lib.darknet_del_skipped_class(net, 1)
result["without_0"] = detect()
lib.darknet_clear_skipped_classes(net)
assert detect() == result["all"]

blank = lib.make_network_boxes(net, THRESHOLD, ct.byref(count))
assert count.value > 1 and all(each.prob[:2] == [0, 0] for each in blank[: count.value])
lib.free_detections(blank, count)

sides = [ct.c_int() for _ in range(3)]
network_dimensions(net, *map(ct.byref, sides))
result["input"] = [side.value for side in sides]
result["versions"] = [lib.darknet_version_string().decode(), lib.darknet_version_short().decode()]
lib.darknet_set_output_stream(None)
lib.darknet_add_skipped_class(net, 3)
print(json.dumps(result))
