"""Reading and writing image files, so that what went in comes back.

    document = read_image("scan.tif")
    restored = (solve(frame.pixels) for frame in document.frames)
    write_image(Path("clean.tif"), restored, like=document)

A format's libraries are imported only when a file needs them.
"""

from mrfcli.io.atomic import atomic_write, write_text
from mrfcli.io.document import Content, Document, Frame, Header, document_of
from mrfcli.io.formats import format_named, is_image_name, output_suffix, split_name
from mrfcli.io.palette import label_palette
from mrfcli.io.reading import open_image, open_input, read_image
from mrfcli.io.validity import (
    declares_validity,
    get_valid_pixels,
    get_valid_samples,
    restrict_to_comparable,
    restrict_to_valid,
)
from mrfcli.io.writing import check_output, write_image, write_labels, write_map
lazy from mrfcli.io.companions import Labels, check_same_grid, read_aligned, read_labels, read_mask
lazy from mrfcli.io.scores import Scores, read_scores

__all__ = [
    "Content",
    "Document",
    "Frame",
    "Header",
    "Labels",
    "Scores",
    "atomic_write",
    "check_output",
    "check_same_grid",
    "declares_validity",
    "document_of",
    "format_named",
    "get_valid_pixels",
    "get_valid_samples",
    "is_image_name",
    "label_palette",
    "open_image",
    "open_input",
    "output_suffix",
    "read_aligned",
    "read_image",
    "read_labels",
    "read_mask",
    "read_scores",
    "restrict_to_comparable",
    "restrict_to_valid",
    "split_name",
    "write_image",
    "write_labels",
    "write_map",
    "write_text",
]
