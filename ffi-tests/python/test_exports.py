"""The library exports what its headers declare, and nothing else."""

import csv
import ctypes as ct
import os
import re
import subprocess
from pathlib import Path

from darknet import _library

INCLUDE = Path(__file__).resolve().parents[2] / "include"
# These are for hank-ai's darknet.py alone, so no header declares them.
HANK_AI = {
    "darknet_add_skipped_class",
    "darknet_clear_skipped_classes",
    "darknet_del_skipped_class",
    "darknet_network_dimensions",
    "darknet_set_output_stream",
    "darknet_set_verbose",
    "darknet_show_version_info",
    "darknet_version_short",
    "darknet_version_string",
    "load_image_v2",
}
DARKNET_ROS = {"image_to_mat", "ipl_into_image", "ipl_to_image", "mat_to_image"}


def exported() -> set[str]:
    command = ["nm", "-D", "--defined-only", "--format=posix", os.environ["DARKNET_LIBRARY"]]
    return {line.split()[0] for line in subprocess.check_output(command, text=True).splitlines()}


def test_the_exports_are_those_of_the_headers():
    headers = (INCLUDE / "darknet.h").read_text() + (INCLUDE / "yolo_v2_class.hpp").read_text()
    declared = set(re.findall(r"^(?:extern )?LIB_API [^(;]*?(\w+)[(;]", headers, re.MULTILINE))
    functions = {name for name in exported() if not re.match("_ZNK?8Detector", name)}
    assert functions == declared | HANK_AI


def test_the_exports_are_darknets_and_our_prefixed_ones(shared):
    with shared("abi/symbols.tsv").open() as table:
        rows = csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE)
        expected = {row["name"] for row in rows if row["tier"] != "-"}
    # Detector::uses_letter_box is an addition too, but a mangled name cannot start with darknet_.
    expected |= {"_ZNK8Detector15uses_letter_boxEv", "load_image_v2", *DARKNET_ROS}
    assert {name for name in exported() if not name.startswith("darknet_")} == expected


def test_the_packages_structs_match_the_header():
    structs = {
        "box": _library.BOX,
        "detection": _library.DETECTION,
        "det_num_pair": _library.DETNUMPAIR,
        "image": _library.IMAGE,
        "darknet_byte_image": _library.ByteImage,
        "darknet_tiles": _library.Tiles,
        "metadata": _library.METADATA,
        "network": _library.Network,
        "darknet_job": _library.Job,
    }
    facts = [f"sizeof({name}) == {ct.sizeof(struct)}" for name, struct in structs.items()]
    for name, struct in (structs | {"layer": _library.Layer}).items():
        named = (field for field, _ in struct._fields_ if not field.startswith("_"))
        facts += (f"offsetof({name}, {f}) == {getattr(struct, f).offset}" for f in named)
    source = "#include <stddef.h>\n#include <darknet.h>\n"
    source += "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
    command = ["cc", f"-I{INCLUDE}", "-fsyntax-only", "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)
